"""The child processes that a command starts, and the signals that stop it."""
