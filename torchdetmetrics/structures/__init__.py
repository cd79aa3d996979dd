"""Data travels in these tables: instances, batches and edges. The formats of their columns are defined here too."""
