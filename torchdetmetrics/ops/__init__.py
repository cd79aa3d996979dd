"""Plumbing that knows nothing of detection: index arithmetic, devices, argument checks and file writes."""
