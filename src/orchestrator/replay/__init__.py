"""Matching a request to a recorded turn. No I/O."""
