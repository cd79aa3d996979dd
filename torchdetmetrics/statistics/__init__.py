"""Step 4: reduces matches to the numbers of ``compute()``."""
