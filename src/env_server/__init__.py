"""Loads a taskset and runs its episodes. Holds no key and calls no model."""
