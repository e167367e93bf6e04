"""The Apptainer runtime, for clusters: an image's files under a writable layer, in namespaces that need no root."""

import dataclasses
import os
import shutil
import sys
from pathlib import Path

from env_server.runtimes.apptainer_images import unpack
from env_server.runtimes.host_processes import probe, split_marks
from env_server.runtimes.images import DEFAULT_IMAGE, is_path
from env_server.runtimes.shell_served import CONTROL, HOSTS, ShellServed
from evalstream.errors import ConfigError

# Apptainer's defaults show the host's home, /tmp, variables and network. With a capability, a command could remount
# a read-only folder for writing.
_ISOLATION = (
    "--userns --containall --no-init --no-privs --no-eval --hostname sandbox "
    "--no-mount bind-paths,cwd,home,hostfs,sys,tmp"
)
# Makes an ordinary user root inside. With subordinate ids, the sandbox could leave files that the user cannot remove.
_AS_ROOT = "--fakeroot --ignore-subuid --ignore-fakeroot-command"
# The host's root may write to these without any capability.
_KERNEL_SETTINGS = ("/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus")
_FOLDERS = ("dev", "etc", "proc", "root", "tmp")


class Apptainer(ShellServed):
    program = "apptainer"

    def check(self) -> None:
        if sys.platform != "linux":
            raise ConfigError("it runs only on Linux")
        if not shutil.which(self.program):
            raise ConfigError("it is not installed (module load apptainer, or conda install -c conda-forge apptainer)")
        if not (tried := probe("unshare", "--user", "true"))[0]:
            raise ConfigError(f"it needs unprivileged user namespaces, which are not allowed here ({tried[1]:.300})")
        self._check_user()
        if (spec := self.spec).build and not spec.image:
            if not (plain := spec.fallback):
                raise ConfigError(
                    "it cannot build a Dockerfile; build the image elsewhere, and name it in runtime.image"
                )
            self.spec = dataclasses.replace(spec, build=None, workdir=plain.workdir, env=plain.env, files=plain.files)
        if (image := self.spec.image) and is_path(image):
            if not (path := Path(image).resolve()).exists():
                raise ConfigError(f"there is no image at {path}")
            if path == Path("/"):  # a task's own files may name the image
                raise ConfigError("the image / would show the task all of this host's files")

    async def start(self, scratch: Path) -> None:
        root, workdir = await unpack(self.spec.image or DEFAULT_IMAGE)
        self.spec = dataclasses.replace(
            self.spec, workdir=self.spec.workdir or (workdir if self.spec.image else "/app")
        )
        control, layer = scratch / "control", scratch / "layer"
        for folder in (control, layer / "work", *(layer / "upper" / name for name in _FOLDERS)):
            folder.mkdir(parents=True)
        (layer / "upper/etc/hosts").write_text(HOSTS)
        command = [shutil.which(self.program) or self.program, "--quiet", "exec", *_ISOLATION.split()]
        command += _AS_ROOT.split() if os.geteuid() else []
        command += [] if self.spec.network else ["--net", "--network", "none"]
        settings = {path: Path(path) for path in _KERNEL_SETTINGS if os.path.exists(path)}
        for inside, path in {CONTROL: control, **settings, **self._mounts}.items():
            command += ["--bind", f"{path}:{inside}:ro"]
        command += ["--home", "/root", "--overlay", str(layer), "--cwd", "/", str(root)]
        # None of our other variables, since APPTAINER_BIND and its like would add to the sandbox.
        env = {**split_marks()[0], "PATH": os.environ["PATH"], "APPTAINER_CONFIGDIR": str(scratch / "config")}
        # While it reads, bash reaps orphans and sh does not.
        shell = ["sh", "-c", 'command -v bash >/dev/null && exec bash --norc -c "$0"; eval "$0"']
        await self._serve([*command, *shell], control, env)
