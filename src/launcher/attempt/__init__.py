"""One launch of a run, from a checked config to a summary."""
