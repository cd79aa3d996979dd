"""Check and time everything on a GPU within eight minutes, and print the tables for docs/performance.md.

It needs the repository, torch and NumPy. Whatever needs more is run if that is installed, and else named as skipped.
The exit status is 1 if a step failed or ran out of time.
"""
