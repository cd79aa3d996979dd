"""Tables, plots, pictures and the HTML report. Nothing here knows how the numbers were made."""
