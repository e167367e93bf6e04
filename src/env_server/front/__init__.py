"""The front process: it accepts episodes and supervises the workers, and runs no taskset code."""
