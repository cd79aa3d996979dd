"""Step 5: thresholds, curves, errors and intervals, all read off the matches."""
