"""A pool of subprocesses that call any function under a CPU and memory limit. It knows nothing of maths.

An answer can hang the code that checks it, and a thread would not do: one huge power holds the interpreter
inside a single operation. The limit is on CPU time, so that a busy machine cannot turn a right answer into a
wrong one.
"""

import asyncio
import contextlib
import importlib
import json
import os
import resource
import select
import signal
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from evalstream.errors import EpisodeError
from evalstream.system.processes import describe_exit, python_command

_EXTRA_MEMORY_BYTES = 2 << 30
_SILENCE_SECONDS = 600.0  # only a process that is stuck without using the CPU waits this long

# Each thread keeps one process. At least two, so that one hung check does not hold up the others.
_threads = ThreadPoolExecutor(max(2, min(4, os.cpu_count() or 1)), "checker")
_own = threading.local()


class CheckerError(EpisodeError):
    """The checker failed for a reason that is not the answer's."""


class CutOff(Exception):
    """The check used up its time or its memory."""


async def check(function: str, *arguments: Any, seconds: float) -> Any:
    """Call `module:function` on JSON values. Importing the module is not counted in `seconds`."""
    request = json.dumps([function, arguments, seconds]).encode() + b"\n"
    return await asyncio.get_running_loop().run_in_executor(_threads, _exchange, request)


def _exchange(request: bytes) -> Any:
    process: subprocess.Popen[bytes] | None = getattr(_own, "process", None)
    if process is None or process.poll() is not None:
        process = _own.process = subprocess.Popen(
            python_command(__name__), stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
    assert process.stdin is not None and process.stdout is not None
    with contextlib.suppress(BrokenPipeError):
        process.stdin.write(request)
        process.stdin.flush()
    waiting = select.poll()
    waiting.register(process.stdout, select.POLLIN)
    answered = waiting.poll(_SILENCE_SECONDS * 1000)
    if answered and (line := process.stdout.readline()).endswith(b"\n"):
        succeeded, result = json.loads(line)
        if not succeeded:
            raise CheckerError(f"the answer checker failed: {result}")
        return result
    if not answered:
        process.kill()
    process.communicate()
    if process.returncode == -signal.SIGPROF:
        raise CutOff
    raise CheckerError(f"the answer checker {describe_exit(process.returncode) if answered else 'stopped answering'}")


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what a library prints must not pass for a reply
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    for line in sys.stdin.buffer:
        target, arguments, seconds = json.loads(line)
        try:
            module, _, name = target.partition(":")
            function = getattr(importlib.import_module(module), name)
            with _limited(seconds):
                reply = json.dumps([True, function(*arguments)])
        except Exception as error:
            traceback.print_exc()
            reply = json.dumps([False, f"{type(error).__name__}: {error}"[:2000]])
        print(reply, file=replies, flush=True)


@contextlib.contextmanager
def _limited(seconds: float) -> Any:
    import psutil

    before = resource.getrlimit(resource.RLIMIT_AS)
    with contextlib.suppress(ValueError, OSError):  # macOS has no such limit, and a lower one may be in force
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + _EXTRA_MEMORY_BYTES, before[1]))
    # Nothing handles the signal, so the kernel ends the process wherever it is.
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    except (MemoryError, RecursionError):
        signal.raise_signal(signal.SIGPROF)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_AS, before)


if __name__ == "__main__":
    _serve()
