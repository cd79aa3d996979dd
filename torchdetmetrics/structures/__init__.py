"""The tables that data travels in: instances, batches and edges, and the formats of their columns."""
