"""Runs one command, and measures it from outside."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

_SAMPLE_SECONDS = 0.2
_LONGEST_SECONDS = 1800


class Invalid(Exception):
    """A run failed, or did not do the work, so its time means nothing."""


@dataclass
class CpuSample:
    """The CPU-seconds that the command's own process, and all of its processes, had used by a time."""

    at: float
    launcher: float
    total: float


@dataclass
class Cost:
    launched: float
    seconds: float
    cpu_seconds: float
    megabytes: float
    """Each process's own peak resident size, added up: shared pages count once for each process."""


@dataclass
class Snapshot:
    """A command's processes at one moment."""

    at: float
    processes: int
    servers: int
    """How many of them listen on a port that no other does."""
    proportional_megabytes: float

    @classmethod
    def of(cls, root: psutil.Process) -> "Snapshot":
        at, processes = time.time(), [root, *root.children(recursive=True)]
        listeners = {
            connection.laddr: process.pid
            for process in processes
            for connection in process.net_connections("tcp")
            if connection.status == psutil.CONN_LISTEN
        }
        # Only Linux gives the proportional size.
        memory = sum(getattr(info := process.memory_full_info(), "pss", info.rss) for process in processes)
        return cls(at, len(processes), len(set(listeners.values())), memory / 1e6)


def measure(
    command: Sequence[object],
    folder: Path,
    environment: Mapping[str, str],
    on_sample: Callable[[psutil.Process], None],
    stopped: bool = False,
) -> tuple[Cost, list[CpuSample]]:
    """Run it to its end. Raises Invalid unless it exits with 0, or as after SIGTERM if it is to be `stopped`."""
    ended, log = threading.Event(), folder / "output.log"
    with log.open("wb") as output:
        launched, started = time.time(), time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    sampler = _Sampler(psutil.Process(process.pid), launched)
    watcher = threading.Thread(target=sampler.run, args=(ended, on_sample), daemon=True)
    watcher.start()
    try:
        if sys.platform == "linux":  # until it is reaped, its final CPU time can be read apart from its children's
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
            sampler.sample()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
    finally:
        ended.set()
        process.kill()
    watcher.join()
    if process.returncode != (128 + signal.SIGTERM if stopped else 0):
        tail = log.read_text(errors="replace")[-2000:]
        raise Invalid(f"{' '.join(map(str, command))} exited with {process.returncode}:\n{tail}")
    # Samples can miss a peak just before the exit. The kernel knows that of the largest process.
    largest, *others = sorted(sampler.peaks.values(), reverse=True) or [0]
    largest = max(largest, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
    # The kernel's total leaves out a descendant that its parent did not wait for.
    cpu_seconds = max(usage.ru_utime + usage.ru_stime, sampler.samples[-1].total)
    return Cost(launched, seconds, cpu_seconds, (largest + sum(others)) / 1e6), sampler.samples


class _Sampler:
    def __init__(self, root: psutil.Process, launched: float) -> None:
        self._root = root
        self._cpu = {root.pid: 0.0}
        self._lock = threading.Lock()
        self.peaks: dict[int, int] = {}
        self.samples = [CpuSample(launched, 0, 0)]

    def run(self, ended: threading.Event, on_sample: Callable[[psutil.Process], None]) -> None:
        deadline = time.monotonic() + _LONGEST_SECONDS
        while not ended.wait(_SAMPLE_SECONDS):
            with contextlib.suppress(psutil.Error, OSError):
                if time.monotonic() > deadline:
                    self._root.kill()
                self.sample()
                on_sample(self._root)

    def sample(self) -> None:
        with self._lock:
            for process in [self._root, *self._root.children(recursive=True)]:
                with contextlib.suppress(psutil.Error, OSError):
                    self._cpu[process.pid] = sum(process.cpu_times()[:2])
                    self.peaks[process.pid] = max(self.peaks.get(process.pid, 0), _peak_bytes(process))
            self.samples.append(CpuSample(time.time(), self._cpu[self._root.pid], sum(self._cpu.values())))


def _peak_bytes(process: psutil.Process) -> int:
    if sys.platform == "linux":
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    return int(process.memory_info().rss)
