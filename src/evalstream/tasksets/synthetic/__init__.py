"""Generated tasks and games, which need no download."""
