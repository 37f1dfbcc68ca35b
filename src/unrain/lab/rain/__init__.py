"""Rendering rain streaks, and compositing them into photos."""
