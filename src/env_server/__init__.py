"""Loads a taskset and plays its episodes. Holds no key and calls no model."""
