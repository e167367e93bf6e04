"""The one writer of the trace stream."""
