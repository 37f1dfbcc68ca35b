"""The `Raw` and `Picture` values, and pure functions on them."""
