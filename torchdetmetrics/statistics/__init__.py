"""Reduces matches to the numbers of ``compute()``."""
