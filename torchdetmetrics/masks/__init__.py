"""Reads masks of every form a few rows of pixels at a time, and intersects them. It knows nothing of classes."""
