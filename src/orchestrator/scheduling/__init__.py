"""Which episode starts next, and when to stop."""
