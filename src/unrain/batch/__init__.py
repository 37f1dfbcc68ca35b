"""File processing: output planning, the per-file pipeline, the decoder process and Dask."""
