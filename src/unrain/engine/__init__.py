"""Model files, tiling and the runtime. Nothing here needs PyTorch."""
