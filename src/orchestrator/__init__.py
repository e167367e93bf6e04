"""Decides what runs, makes every model call, and is the one writer of the trace stream."""
