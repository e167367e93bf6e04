"""The worker process, which runs a taskset's code."""
