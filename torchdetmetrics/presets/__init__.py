"""The protocols that bring rules, similarities or statistics of their own. ``protocols.PRESETS`` has them by name."""
