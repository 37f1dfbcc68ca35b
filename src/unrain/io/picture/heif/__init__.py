"""HEIF and AVIF files, which share the container of ISO/IEC 23008-12."""
