"""Turns every accepted form of predictions and targets into flat columns, once."""
