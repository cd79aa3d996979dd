"""Step 6: plots, drawings and the HTML report."""
