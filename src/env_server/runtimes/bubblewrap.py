"""A sandbox of Linux namespaces: the host's programs, read-only, on an empty root that lives in memory.

bubblewrap cannot enter a sandbox that is already running. So its first process is a shell that starts each command
when told its number, on files and FIFOs in a folder that the sandbox can open but not change.
"""

import asyncio
import contextlib
import glob
import itertools
import os
import re
import shutil
import sys
from pathlib import Path

import psutil

from env_server.runtimes.host_processes import Program, Sink, Tail, first_of, probe, split_marks
from env_server.runtimes.reachable import Reachable
from evalstream.errors import ConfigError
from evalstream.sandbox import SandboxError
from evalstream.system.files import cache_dir
from evalstream.system.processes import describe_exit

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_CONTROL = "/.evalstream"
_NOTICE_SECONDS = 1.0
_PROGRAMS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
# What programs need of /etc. The rest of it holds keys, proxies' passwords and the names of users.
_ETC = (
    "alternatives ld.so.* localtime os-release protocols services magic mime.types terminfo fonts java* perl python3* "
    "ssl/certs ssl/openssl.cnf pki/ca-trust pki/tls/certs ca-certificates"
)
_OWN_ETC = {
    "passwd": "root:x:0:0:root:/root:/bin/bash\nnobody:x:65534:65534:nobody:/:/bin/false\n",
    "group": "root:x:0:\nnogroup:x:65534:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
}
# As process 1 it takes no signal from inside. `setsid -f`, unlike `&`, leaves SIGINT working in the command.
_FIRST_PROCESS = f"""
echo ready
while read -r number; do
  at={_CONTROL}/$number
  setsid -f sh $at.sh <$at.in >$at.out 2>$at.err
done
"""


class Bubblewrap(Reachable):
    has_images = False
    _bwrap: Program | None = None

    def check(self) -> None:
        if sys.platform != "linux":
            raise ConfigError("it runs only on Linux")
        if not shutil.which("bwrap"):
            raise ConfigError("it is not installed (apt install bubblewrap, or dnf install bubblewrap)")
        works, complaint = probe("bwrap", *_isolation(), *_system(), "bash", "-c", "setsid -f true")
        if not works:
            raise ConfigError(f"it cannot start here; are unprivileged user namespaces allowed? ({complaint:.300})")
        if self.spec.user not in (None, "root", "0"):
            raise ConfigError(f"it has one user, and cannot run as {self.spec.user!r}; that takes docker or podman")
        self._has_size = "--size" in probe("bwrap", "--help")[1]

    async def start(self, scratch: Path) -> None:
        spec = self.spec
        self._scratch, self._numbers, self._errors = scratch, itertools.count(), Tail()
        size = ["--size", str(spec.memory_mb << 20)] if self._has_size else []
        command = [shutil.which("bwrap") or "bwrap", *_isolation(), *size, "--tmpfs", "/", *_system()]
        command += ["--remount-ro", "/dev", *size, "--tmpfs", "/dev/shm", "--ro-bind", str(scratch), _CONTROL]
        for name, text in _OWN_ETC.items():
            (scratch / name).write_text(text)
            command += ["--ro-bind", str(scratch / name), f"/etc/{name}"]
        for inside, path in self._mounts.items():
            command += ["--ro-bind", str(path), inside]
        if spec.network:
            command += ["--share-net", "--ro-bind-try", "/etc/resolv.conf", "/etc/resolv.conf"]
        workdir = spec.workdir or "/app"
        for folder in ("/tmp", "/var/tmp", "/root", workdir):
            command += ["--dir", folder]
        limits = f"ulimit -c 0; ulimit -d {spec.memory_mb << 10}"
        if _counts_processes_by_namespace():
            limits += f"; ulimit -u {spec.max_processes}"
        ready = asyncio.Event()
        self._bwrap = await Program.start(
            [*command, "--chdir", workdir, "bash", "--norc", "-c", limits + _FIRST_PROCESS],
            lambda _: ready.set(),
            self._errors.feed,
            env=split_marks()[0],
        )
        await first_of(ready, self._bwrap.ended)
        if not ready.is_set():
            raise SandboxError(f"bubblewrap did not start: {self._errors}")

    async def execute(self, script: str, stdin: bytes, stdout: Sink, stderr: Sink, user: str | None) -> None:
        assert self._bwrap is not None
        if user not in (None, "root", "0"):
            raise SandboxError(f"bubblewrap has one user, and cannot run as {user!r}")
        number = next(self._numbers)
        paths = [self._scratch / f"{number}.{suffix}" for suffix in ("sh", "in", "out", "err")]
        fifos: list[_Fifo] = []
        try:
            paths[0].write_text(script)
            paths[1].write_bytes(stdin)
            for path, sink in zip(paths[2:], (stdout, stderr), strict=True):
                fifos.append(_Fifo(path, sink))
            self._bwrap.send(b"%d\n" % number)
            for fifo in fifos:
                await first_of(fifo.ended, self._bwrap.ended)
        finally:
            for path in paths:
                path.unlink(missing_ok=True)
            for fifo in fifos:
                fifo.close()
        if not self._bwrap.ended.is_set():
            # A command that was cut short may be the first sign that the whole sandbox has gone.
            await self._bwrap.wait(_NOTICE_SECONDS)
        if (status := self._bwrap.status) is not None and (status < 0 or status == 137):
            raise SandboxError(f"the sandbox was ended from outside: bubblewrap {describe_exit(status)}")

    async def process_id(self) -> int:
        assert self._bwrap is not None
        return psutil.Process(self._bwrap.pid).children()[0].pid

    async def is_busy(self) -> bool:
        assert self._bwrap is not None
        with contextlib.suppress(psutil.Error):
            return len(psutil.Process(self._bwrap.pid).children(recursive=True)) > 1
        return False

    async def stop(self) -> None:
        if self._bwrap is not None:
            self._bwrap.close_input()
            await self._bwrap.wait(1)
            self._bwrap.kill()


class _Fifo:
    def __init__(self, path: Path, sink: Sink) -> None:
        os.mkfifo(path)
        self._fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # not readable until a writer has come
        self._sink = sink
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._fd, self._read)
        self.ended = asyncio.Event()

    def close(self) -> None:
        self._loop.remove_reader(self._fd)
        os.close(self._fd)

    def _read(self) -> None:
        try:
            chunk = os.read(self._fd, 1 << 16)
        except BlockingIOError:
            return
        if chunk:
            self._sink(chunk)
        else:
            self._loop.remove_reader(self._fd)
            self.ended.set()


def _isolation() -> list[str]:
    flags = "--unshare-all --unshare-user --uid 0 --gid 0 --cap-drop ALL --hostname sandbox"
    flags += " --die-with-parent --new-session --as-pid-1 --clearenv"
    return [*flags.split(), "--setenv", "PATH", _PATH, "--setenv", "HOME", "/root", "--setenv", "LANG", "C.UTF-8"]


def _system() -> list[str]:
    mounts = ["--proc", "/proc", "--dev", "/dev"]
    for path in _PROGRAMS:
        mounts += ["--symlink", os.readlink(path), path] if os.path.islink(path) else ["--ro-bind-try", path, path]
    for path in (path for pattern in _ETC.split() for path in sorted(glob.glob(f"/etc/{pattern}"))):
        mounts += ["--ro-bind-try", path, path]
    # Homes and checkouts sometimes lie among the programs, as /usr/src/app does.
    for private in sorted({folder.resolve() for folder in (Path.home(), Path.cwd(), cache_dir())}, reverse=True):
        if private.is_dir() and private.is_relative_to("/usr") and not _holds_programs(private):
            mounts += ["--tmpfs", str(private), "--remount-ro", str(private)]
    return mounts


def _holds_programs(folder: Path) -> bool:
    return any(Path(path).is_relative_to(folder) for path in [*_PATH.split(":"), "/usr/lib", "/usr/share"])


def _counts_processes_by_namespace() -> bool:
    """Before Linux 5.14 the limit counts all of a user's processes on the host."""
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (5, 14)
