"""A sandbox of Linux namespaces: the host's programs, read-only, on an empty root that lives in memory."""

import glob
import os
import shutil
import sys
from pathlib import Path

from env_server.runtimes.host_processes import probe, split_marks
from env_server.runtimes.shell_served import CONTROL, HOSTS, ShellServed
from evalstream.errors import ConfigError
from evalstream.system.files import cache_dir

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_PROGRAMS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
# What programs need of /etc. The rest of it holds keys, proxies' passwords and the names of users.
_ETC = (
    "alternatives ld.so.* localtime os-release protocols services magic mime.types terminfo fonts java* perl python3* "
    "ssl/certs ssl/openssl.cnf pki/ca-trust pki/tls/certs ca-certificates"
)
_OWN_ETC = {
    "passwd": "root:x:0:0:root:/root:/bin/bash\nnobody:x:65534:65534:nobody:/:/bin/false\n",
    "group": "root:x:0:\nnogroup:x:65534:\n",
    "hosts": HOSTS,
}


class Bubblewrap(ShellServed):
    program = "bubblewrap"
    has_images = False

    def check(self) -> None:
        if sys.platform != "linux":
            raise ConfigError("it runs only on Linux")
        if not shutil.which("bwrap"):
            raise ConfigError("it is not installed (apt install bubblewrap, or dnf install bubblewrap)")
        works, complaint = probe("bwrap", *_isolation(), *_system(), "bash", "-c", "setsid -f true")
        if not works:
            raise ConfigError(f"it cannot start here; are unprivileged user namespaces allowed? ({complaint:.300})")
        self._check_user()
        self._has_size = "--size" in probe("bwrap", "--help")[1]

    async def start(self, scratch: Path) -> None:
        spec = self.spec
        size = ["--size", str(spec.memory_mb << 20)] if self._has_size else []
        command = [shutil.which("bwrap") or "bwrap", *_isolation(), *size, "--tmpfs", "/", *_system()]
        command += ["--remount-ro", "/dev", *size, "--tmpfs", "/dev/shm", "--ro-bind", str(scratch), CONTROL]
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
        await self._serve([*command, "--chdir", workdir, "bash", "--norc", "-c"], scratch, split_marks()[0])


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
