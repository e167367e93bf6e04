"""Other frameworks' tasks, as tasksets. Unlike the built-in tasksets, these may use private modules."""

RESOLVERS = ("evalstream.adapters.verifiers.find_installed:resolve",)
"""Functions that are asked in turn about an id that is no registered taskset. Each returns a class, or None."""
