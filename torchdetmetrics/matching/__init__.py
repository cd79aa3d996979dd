"""Applies a plan to the overlaps, and assigns detections to objects."""
