"""Panoptic quality: the segments of two maps, their matches, and the ways to them from tensors and files."""
