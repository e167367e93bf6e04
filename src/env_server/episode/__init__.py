"""The `Episode` that a taskset's `run` is given."""
