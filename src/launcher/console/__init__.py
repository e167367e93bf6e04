"""What the user sees in a terminal or a log."""
