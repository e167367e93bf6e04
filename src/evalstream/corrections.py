"""Lets a run go on with its own prompts after a correction to the taskset has changed them."""

from evalstream.taskset import Method


def before_correction(method: Method) -> Method:
    """Marks a taskset's method that returns the taskset as it was before a correction changed its tasks.

    It is called after `tasks()` has been read, and returns None if no task that was read differs. A resumed or
    rescored run that began with the earlier tasks keeps them, and this taskset's `run` plays them.
    """
    vars(method)["_evalstream_mark"] = before_correction
    return method
