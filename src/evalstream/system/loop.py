"""The event loop of the processes that run no taskset code."""

import os
import sys
from collections.abc import Coroutine
from typing import Any, TypeVar

import uvloop

T = TypeVar("T")


def run_loop(main: Coroutine[Any, Any, T]) -> T:
    # A daemon or a scheduler may start us with a standard stream closed. The loop would then be given its
    # number, and libuv aborts the process when it comes to close a descriptor below 3.
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            lowest = os.open(os.devnull, os.O_RDWR)
            os.set_inheritable(lowest, True)
            setattr(sys, name, os.fdopen(lowest, "r+", errors="backslashreplace", closefd=False))
    return uvloop.run(main)
