"""From an id in a config to a configured taskset, harness, runtime or monitor."""
