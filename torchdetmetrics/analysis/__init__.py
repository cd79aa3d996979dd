"""Reads score thresholds, curves, errors, intervals and warnings off the matches."""
