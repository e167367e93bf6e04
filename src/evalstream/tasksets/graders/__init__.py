"""Graders that need more than the text of a reply, shared by `dataset` and the benchmarks."""
