"""These modules pair the images and classes of predictions with those of the ground truth."""
