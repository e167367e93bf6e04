"""From files and flags to a checked config, and back into the run folder."""
