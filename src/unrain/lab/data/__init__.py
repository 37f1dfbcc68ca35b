"""Training samples, generated on demand from rain-free backgrounds."""
