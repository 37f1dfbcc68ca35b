"""File formats: from bytes to `Raw` and `Picture` values, and back."""
