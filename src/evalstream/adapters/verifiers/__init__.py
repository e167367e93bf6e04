"""Tasksets written for the verifiers library. It takes seconds to import, so only `bridge` imports it."""

from evalstream.adapters.verifiers.taskset import Verifiers

__all__ = ["Verifiers"]
