"""The DNG format."""
