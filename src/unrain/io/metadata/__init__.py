"""EXIF, XMP and the other metadata that is copied to outputs."""
