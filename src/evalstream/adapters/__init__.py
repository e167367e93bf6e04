"""Other frameworks' tasks, as tasksets. Unlike the built-in tasksets, these may use private modules."""

RESOLVERS = ("evalstream.adapters.verifiers.find_installed:resolve",)
"""Functions that are asked in turn about an id that is no registered taskset. Each returns a class, or None."""

CATALOGUES = {
    "inspect": "evalstream.adapters.inspect.catalogue:list_tasks",
    "lm-eval": "evalstream.adapters.lm_eval.catalogue:list_tasks",
}
"""For `evalstream list --search`, by taskset: a function that gives each value of `env.taskset.task` with a few words
on it. It raises ConfigError if its extra is not installed."""
