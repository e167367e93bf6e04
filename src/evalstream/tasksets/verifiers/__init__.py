"""Tasksets written for the verifiers library. It takes seconds to import, so only `bridge` imports it."""

from evalstream.tasksets.verifiers.taskset import Verifiers

__all__ = ["Verifiers"]
