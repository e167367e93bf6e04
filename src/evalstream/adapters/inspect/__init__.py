"""Inspect's tasks as a taskset. Only the modules in `bridge` import Inspect, which takes seconds."""

from evalstream.adapters.inspect.taskset import Inspect

__all__ = ["Inspect"]
