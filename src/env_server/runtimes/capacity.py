"""Admits sandboxes by the CPU and memory that they ask for, across all of this user's processes on the host.

Each episode makes a numbered ticket file and holds a lock on it. The kernel drops the lock when its holders die,
so no crash can leak capacity.
"""

import asyncio
import contextlib
import fcntl
import functools
import os
import stat
import sys
import tempfile
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from evalstream.config.agent import RuntimeConfig
from evalstream.errors import ConfigError
from evalstream.sandbox import SandboxError, SandboxSpec

_IDLE_CPUS = 0.25  # for a sandbox that sets no `cpus`, which mostly waits for the model
_MEMORY_SHARE = 0.8
_POLL_SECONDS = 0.05
_CGROUPS = Path("/sys/fs/cgroup")

_first_in_line = asyncio.Lock()  # only the first of a process's waiters holds a ticket, so that workers take turns


class Share(NamedTuple):
    millicpus: int
    memory_mb: int


def share_of(own: Sequence[SandboxSpec], extras: Sequence[SandboxSpec] = ()) -> Share:
    """What an episode reserves. Its extra sandboxes run one at a time while its own wait, and so use the same CPUs."""
    cpus = max([sum(spec.cpus or _IDLE_CPUS for spec in own), *(spec.cpus or _IDLE_CPUS for spec in extras)])
    memory_mb = sum(spec.memory_mb for spec in own) + max((spec.memory_mb for spec in extras), default=0)
    return Share(round(cpus * 1000), memory_mb)


class Machine(NamedTuple):
    """What sandboxes run on: this host, or a container engine's virtual machine on it."""

    name: str
    cpus: float
    memory_mb: int


def capacity_of(config: RuntimeConfig, machine: Machine) -> Share:
    memory_mb = config.host_memory_mb or int(machine.memory_mb * _MEMORY_SHARE)
    return Share(round((config.host_cpus or machine.cpus) * 1000), memory_mb)


def may_start(own: Share, ahead: Sequence[Share], capacity: Share) -> bool:
    """First come, first served, so that a large request is not starved. One beyond the capacity runs alone."""
    return not ahead or all(sum(asked) <= limit for *asked, limit in zip(own, *ahead, capacity, strict=True))


def check_fits(spec: SandboxSpec, config: RuntimeConfig, seat: str, machine: Machine) -> None:
    if spec.memory_mb > (most := max(machine.memory_mb, config.host_memory_mb or 0)):
        raise ConfigError(
            f"the sandbox asks for {spec.memory_mb:,} MB, and {machine.name} has {most:,}; this key can give it less",
            f"env.{seat}.runtime.memory_mb",
        )


class Ticket:
    def __init__(self, share: Share) -> None:
        self.number = 1 + max(_tickets(), default=0)
        self._path = shared_folder() / f"{self.number}_{share.millicpus}_{share.memory_mb}.ticket"
        self.fd = os.open(self._path, os.O_CREAT | os.O_RDONLY, 0o600)
        fcntl.flock(self.fd, fcntl.LOCK_EX)

    def release(self) -> None:
        """The capacity is free once every process that was handed `fd` has ended too."""
        os.close(self.fd)


async def admit(share: Share, capacity: Share) -> Ticket:
    """Wait until the host has capacity for `share`, and return the ticket that reserves it."""
    async with _first_in_line:
        async with exclusive("tickets"):
            ticket = Ticket(share)
        try:
            told = False
            while True:
                async with exclusive("tickets"):
                    ahead = [other for number, other in _tickets().items() if number < ticket.number]
                if may_start(share, ahead, capacity):
                    return ticket
                if not told:
                    print(f"A sandbox is waiting for room on this host, behind {len(ahead)}", file=sys.stderr)
                    told = True
                await asyncio.sleep(_POLL_SECONDS)
        except BaseException:
            ticket.release()
            raise


@contextlib.asynccontextmanager
async def exclusive(name: str) -> AsyncIterator[None]:
    """Hold a named lock that is shared by all of this user's processes on the host."""
    with (shared_folder() / f"{name}.lock").open("ab") as file:
        while not _try_lock(file.fileno()):
            await asyncio.sleep(_POLL_SECONDS)
        yield


def shared_folder() -> Path:
    """Return this user's private folder for tickets, locks and sandboxes' scratch files."""
    folder = Path(tempfile.gettempdir()) / f"evalstream-sandboxes-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise SandboxError(f"{folder} is not a folder of this user's alone; remove it, or set $TMPDIR")
    return folder


def this_host() -> Machine:
    return Machine("this host", host_cpus(), host_memory_mb())


@functools.cache
def host_cpus() -> float:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = (int(words[0]) / int(words[1]) for words in _cgroup_limits("cpu.max"))
    return min([count, *quotas])


@functools.cache
def host_memory_mb() -> int:
    limits = [*_cgroup_limits("memory.max"), *_cgroup_limits("memory/memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *(int(words[0]) for words in limits)]) >> 20


def _cgroup_limits(name: str) -> list[list[str]]:
    """Read a limit that a job scheduler or an outer container sets, at each cgroup level that has one."""
    own, found = Path(), []
    with contextlib.suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip())
    for level in (own, *own.parents):
        with contextlib.suppress(OSError, IndexError):
            if (words := (_CGROUPS / level / name).read_text().split())[0].isdecimal():
                found.append(words)
    return found


def _tickets() -> dict[int, Share]:
    """List the tickets that are still locked, and delete the others."""
    held = {}
    for path in shared_folder().glob("*.ticket"):
        with path.open("rb") as file:
            if _try_lock(file.fileno()):
                path.unlink()
            else:
                number, *asked = map(int, path.stem.split("_"))
                held[number] = Share(*asked)
    return held


def _try_lock(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
