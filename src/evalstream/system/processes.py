"""Starting and killing child processes, and tuning this one's garbage collector and file limit."""

import contextlib
import gc
import os
import resource
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping

MARK_PREFIX = "EVALSTREAM_OWNER_"


def new_mark() -> str:
    """Name an environment variable that a child's descendants inherit, by which `kill_marked` finds them."""
    return f"{MARK_PREFIX}{os.urandom(6).hex().upper()}"


def python_command(module: str) -> list[str]:
    # -P keeps the working directory off the path, where a user's own launcher.py would shadow ours.
    return [sys.executable, "-P", "-m", module]


def worker_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """The environment for an interpreter that runs a taskset's code, or whose forks do."""
    # A fixed hash seed keeps the order of sets, and so of prompts, the same on a replay.
    return {"PYTHONHASHSEED": "0", **environment, "PYTHONUNBUFFERED": "1"}


def collect_less_often() -> None:
    """Raise the collector's threshold. At the default of 700 objects it walks each running episode many times."""
    gc.set_threshold(50_000, 5, 5)


@contextlib.contextmanager
def no_collection() -> Iterator[None]:
    """Pause the collector, for work that makes many lasting objects that it would walk again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def kill_group(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


def kill_marked(mark: str) -> None:
    """Kill every other process that carries the mark, even one that has left its session and its parent."""
    for _ in range(5):  # a process may fork while the list is being read
        found = False
        for pid in _marked(mark):
            with contextlib.suppress(OSError):
                if pid != os.getpid():
                    os.kill(pid, signal.SIGKILL)
                    found = True
        if not found:
            return


def _marked(mark: str) -> Iterator[int]:
    if sys.platform == "linux":  # every worker's end comes here, and psutil takes ten times as long
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError), open(f"/proc/{pid}/environ", "rb", buffering=0) as file:
                if f"\0{mark}=".encode() in b"\0" + file.readall():
                    yield int(pid)
    else:
        import psutil

        yield from (each.pid for each in psutil.process_iter(["environ"]) if mark in (each.info["environ"] or ()))


def on_orphaned(action: Callable[[], object]) -> None:
    """Call `action`, on a thread, once the parent's end of standard input closes, as it does at any death."""
    parent_pipe = os.dup(0)
    nothing = os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)

    def watch() -> None:
        while os.read(parent_pipe, 4096):
            pass
        action()

    threading.Thread(target=watch, name="parent-watch", daemon=True).start()


def describe_exit(code: int | None) -> str:
    if code is None:
        return "closed its connection"
    if code < 0:
        return f"was killed by signal {-code} ({signal.strsignal(-code)})"
    return f"exited with status {code}"


def raise_file_limit() -> int:
    """Raise the limit on open files as far as is allowed, and return it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (65536, 10240):  # macOS refuses the larger
        wanted = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if soft == resource.RLIM_INFINITY or wanted <= soft:
            break
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return wanted
    return sys.maxsize if soft == resource.RLIM_INFINITY else soft
