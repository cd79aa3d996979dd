"""Checks the options once, and resolves them into a plan for each geometry."""
