"""Bursts and video: registration of frames, and the rain estimate from their neighbours."""
