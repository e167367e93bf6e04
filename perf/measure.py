"""Runs one command, and measures it from outside."""

import contextlib
import os
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

_SAMPLE_SECONDS = 0.2
_LONGEST_SECONDS = 1800


class Invalid(Exception):
    """A run failed, or did not do the work, so its time means nothing."""


@dataclass
class Cost:
    launched: float
    seconds: float
    cpu_seconds: float
    megabytes: float
    """Each process's own peak resident size, added up: shared pages count once for each process."""


def measure(command: Sequence[object], folder: Path, environment: Mapping[str, str]) -> Cost:
    """Raises Invalid unless it exits with 0."""
    peaks: dict[int, int] = {}
    ended, log = threading.Event(), folder / "output.log"
    with log.open("wb") as output:
        launched, started = time.time(), time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    watcher = threading.Thread(target=_watch, args=(psutil.Process(process.pid), peaks, ended), daemon=True)
    watcher.start()
    try:
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
    finally:
        ended.set()
        process.kill()
    watcher.join()
    if process.returncode:
        tail = log.read_text(errors="replace")[-2000:]
        raise Invalid(f"{' '.join(map(str, command))} exited with {process.returncode}:\n{tail}")
    # Samples can miss a peak just before the exit. The kernel knows that of the largest process.
    largest, *others = sorted(peaks.values(), reverse=True) or [0]
    largest = max(largest, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
    return Cost(launched, seconds, usage.ru_utime + usage.ru_stime, (largest + sum(others)) / 1e6)


def _watch(root: psutil.Process, peaks: dict[int, int], ended: threading.Event) -> None:
    deadline = time.monotonic() + _LONGEST_SECONDS
    while not ended.wait(_SAMPLE_SECONDS):
        with contextlib.suppress(psutil.Error, OSError):
            if time.monotonic() > deadline:
                root.kill()
            for process in [root, *root.children(recursive=True)]:
                peaks[process.pid] = max(peaks.get(process.pid, 0), _peak_bytes(process))


def _peak_bytes(process: psutil.Process) -> int:
    if sys.platform == "linux":
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    return int(process.memory_info().rss)
