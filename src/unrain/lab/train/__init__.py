"""Recipes, the training loop, checkpoints and reports."""
