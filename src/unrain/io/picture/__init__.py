"""JPEG, PNG, WebP and TIFF pictures."""
