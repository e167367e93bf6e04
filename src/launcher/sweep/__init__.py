"""Several variants of one config, run side by side in one process."""
