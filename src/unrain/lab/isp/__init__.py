"""The paper's image signal processor: each stage, its inverse, and both pipelines."""
