"""Turns results into plots, drawings, the HTML report and figures for loggers."""
