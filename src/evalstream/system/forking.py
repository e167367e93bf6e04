"""Running a package's `__main__.main` in a fork of this process, which shares our imports and their memory.

From outside, a fork looks like a process that was started afresh: it has its own command line, mark and session.
A fork inherits all of our memory but none of our threads, so fork before reading a key or starting a loop.
It copies each page on which it so much as uses an object, so what can be worked out before the fork is.
"""

import ctypes
import functools
import gc
import importlib
import os
import signal
import sys
import threading
import traceback
from collections.abc import Mapping, Sequence
from typing import NoReturn

from evalstream.system.child import Child
from evalstream.system.processes import MARK_PREFIX, new_mark, python_command

IS_SUPPORTED = sys.platform == "linux"  # on macOS, a fork that goes on to use a system framework may crash

# The kernel shows a process's command line and environment from the memory where its first ancestor was given them.
# These reserve room there, for a fork to overwrite. The marks are for a fork and for a fork of that fork.
_SPARE_ARGUMENT = " " * 64
_SPARE_MARKS = [f"{MARK_PREFIX}{number:012X}" for number in range(2)]


def forkable(command: Sequence[str], environment: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """The command and environment with which to start a process that may fork. It gains a blank last argument."""
    return [*command, _SPARE_ARGUMENT], {**environment, **dict.fromkeys(_SPARE_MARKS, "1")}


def can_fork() -> bool:
    return IS_SUPPORTED and _SPARE_MARKS[0] in os.environ and threading.active_count() == 1


def fork(module: str, arguments: Sequence[str], mark: str, streams: Sequence[int], pass_fds: Sequence[int] = ()) -> int:
    """Do as `python -m module` would, with `streams` as stdin, stdout and stderr. Returns the process id."""
    command_line, spare_marks = _shown_memory()
    command = b"\0".join(map(os.fsencode, [*python_command(module), *arguments]))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if we inherited SIG_IGN, no exit status would be kept
    gc.freeze()  # a collection writes to every object that it visits
    if pid := os.fork():
        return pid
    try:
        os.setsid()
        _keep_only(streams, pass_fds)
        command_line[:-1] = command[: len(command_line) - 1].ljust(len(command_line) - 1, b"\0")
        spare, shown = spare_marks.popitem()
        shown[:] = mark.encode()
        del os.environ[spare]
        os.environ[mark] = "1"
        sys.argv[1:] = arguments
        main = f"{module}.__main__"
        os._exit((sys.modules.get(main) or importlib.import_module(main)).main() or 0)
    except BaseException as error:
        _exit_for(error)


@functools.cache
def _shown_memory() -> tuple[memoryview, dict[str, memoryview]]:
    """The bytes from which the kernel shows our command line, and the name of each spare mark."""
    libc = ctypes.CDLL(None)
    libc.getenv.restype = ctypes.c_void_p

    def view(address: int, size: int) -> memoryview:
        return memoryview((ctypes.c_char * size).from_address(address)).cast("B")

    start = ctypes.c_size_t.in_dll(libc, "program_invocation_name").value
    command_line = view(start, sum(len(os.fsencode(argument)) + 1 for argument in sys.orig_argv))
    return command_line, {name: view(libc.getenv(name.encode()) - len(f"{name}="), len(name)) for name in _SPARE_MARKS}


def _keep_only(streams: Sequence[int], pass_fds: Sequence[int]) -> None:
    for number, fd in enumerate(streams):
        os.dup2(fd, number)
    for fd in {*map(int, os.listdir("/proc/self/fd"))} - {0, 1, 2, *pass_fds}:
        os.closerange(fd, fd + 1)  # unlike `close`, it accepts the listing's own descriptor, which is closed by now


def _exit_for(error: BaseException) -> NoReturn:
    """Exit as the interpreter would, but without unwinding into the code that forked."""
    status = 1
    try:
        if isinstance(error, SystemExit) and isinstance(error.code, int | None):
            status = (error.code or 0) & 0xFF
        else:
            traceback.print_exception(error)
    finally:
        os._exit(status)


class _Fork:
    """The part of `subprocess.Popen` that `Child` uses."""

    stdout = stderr = None

    def __init__(self, module: str, arguments: Sequence[str], mark: str, pass_fds: Sequence[int]) -> None:
        theirs, ours = os.pipe()
        self.pid = fork(module, arguments, mark, (theirs, 2, 2), pass_fds)
        os.close(theirs)
        self.stdin = os.fdopen(ours, "wb")
        self.returncode: int | None = None

    def poll(self) -> int | None:
        return self.wait(os.WNOHANG)

    def wait(self, flags: int = 0) -> int | None:
        if self.returncode is None and (ended := os.waitpid(self.pid, flags))[0]:
            self.returncode = os.waitstatus_to_exitcode(ended[1])
        return self.returncode


class ForkedChild(Child):
    """A `Child` that is a fork of this process, and logs to our stderr."""

    def __init__(
        self, module: str, arguments: Sequence[str], *, pass_fds: Sequence[int] = (), mark: str | None = None
    ) -> None:
        mark = mark or new_mark()
        self._adopt(_Fork(module, arguments, mark, pass_fds), mark, None)
