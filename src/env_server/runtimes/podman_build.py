"""A process that runs `podman build`, and stops it once stdin closes, as it does when the worker is killed.

Given any signal, Podman leaves the step of the Dockerfile running, and its working container on disk. When the step
itself is killed, Podman clears up.
"""

import contextlib
import os
import subprocess
import sys
import threading
import time

import psutil

from evalstream.system.processes import kill_group, on_orphaned

_PATIENCE_SECONDS = 10.0  # between two steps there is nothing to kill


def main(command: list[str]) -> int:
    orphaned = threading.Event()
    on_orphaned(orphaned.set)
    # Its output goes through us, since Podman would die of writing to a worker that is gone.
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True) as build:
        threading.Thread(target=_end, args=(build, orphaned), daemon=True).start()
        assert build.stdout is not None
        while chunk := os.read(build.stdout.fileno(), 4096):
            with contextlib.suppress(OSError):
                os.write(1, chunk)
    return int(build.returncode != 0)


def _end(build: "subprocess.Popen[bytes]", orphaned: threading.Event) -> None:
    orphaned.wait()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with contextlib.suppress(psutil.Error):
        podman = psutil.Process(build.pid)
        while time.monotonic() < deadline:
            for process in podman.children(recursive=True):
                with contextlib.suppress(psutil.Error, OSError):
                    if _is_a_step(process):
                        process.kill()
            time.sleep(0.1)
        kill_group(build.pid)


def _is_a_step(process: psutil.Process) -> bool:
    """Whether this is a Dockerfile's step, which runs in a deeper PID namespace than ours."""
    return _namespace_depth(process.pid) > _namespace_depth(os.getpid())


def _namespace_depth(pid: int) -> int:
    with open(f"/proc/{pid}/status", "rb") as status:
        return sum(len(line.split()) for line in status if line.startswith(b"NSpid:"))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
