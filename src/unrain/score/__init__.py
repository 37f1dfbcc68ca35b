"""Metrics, evaluation, the comparison page and the demo."""
