"""The small objects that a protocol resolves into: who counts, who may take whom, caps, and how AP is averaged."""
