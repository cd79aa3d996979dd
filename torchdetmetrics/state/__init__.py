"""Keeps the batches, gathers the matches of all ranks, and stores both."""
