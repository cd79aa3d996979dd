"""Step 3: applies a protocol to the overlaps, and assigns detections to objects."""
