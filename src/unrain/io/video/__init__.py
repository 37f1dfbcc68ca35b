"""Video files. `formats`, `containers` and `matroska` work without PyAV; the others import it."""
