"""What every training-loop front end needs, without any framework: loaders, logged keys and thresholds."""
