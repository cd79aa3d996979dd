"""Turns every accepted form of input into a batch of flat columns."""
