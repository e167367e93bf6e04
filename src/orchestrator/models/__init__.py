"""Which model answers each seat, and where it is served."""
