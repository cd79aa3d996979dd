"""Puts the images of all ranks into the order of the data set, each once."""
