"""Fetches an agent into the host's cache once, as a folder that runs in an image without Python or node."""

import base64
import fcntl
import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import httpx

from evalstream.errors import ConfigError
from evalstream.system.files import cache_dir, safe_name

ARCHITECTURE = {"x86_64": "x64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
"""This host's, as npm names it."""

_READ_TIMEOUT_SECONDS = 60.0
_LEFT_OUT_OF_PYTHON = ("site-packages", "dist-packages", "test", "config-*", "idlelib", "sitecustomize.py")
# The host's loader and libraries go with the interpreter, so that the image's C library does not matter.
_PYTHON_SCRIPT = """#!/bin/sh
here=${0%/*}
exec "$here/libraries/LOADER" --library-path "$here/libraries" "$here/bin/python" -I -S -X utf8 -c '
import runpy, site, sys
site.addsitedir(sys.argv.pop(1))
runpy.run_module(sys.argv.pop(1), run_name="__main__")' "$here/packages" "$@"
"""


def cached(name: str, fill: Callable[[Path], None]) -> Path:
    """The cache's folder of this name, which `fill` fills if it is absent. It is never seen half filled."""
    folder = cache_dir() / "agents" / safe_name(f"{name}-{ARCHITECTURE}")
    if folder.is_dir():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with Path(f"{folder}.lock").open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.is_dir():
                print(f"Fetching {name} into {folder}", file=sys.stderr)
                shutil.rmtree(partial := Path(f"{folder}.partial"), ignore_errors=True)
                partial.mkdir()
                fill(partial)
                _run("chmod", "-R", "a+rX", partial)  # for whichever user the image names
                partial.rename(folder)
    except (OSError, httpx.HTTPError) as error:
        raise ConfigError(f"cannot fetch {name} into {folder}: {error}") from None
    return folder


def unpack_from_npm(package: str, version: str, folder: Path) -> None:
    """Unpack an npm package's files, checked against the registry's checksum. None of its scripts run."""
    registry = os.environ.get("NPM_CONFIG_REGISTRY", "https://registry.npmjs.org").rstrip("/")
    with (
        httpx.Client(follow_redirects=True, timeout=_READ_TIMEOUT_SECONDS) as client,
        tempfile.NamedTemporaryFile(dir=folder) as archive,
    ):
        listing = client.get(f"{registry}/{package}/{version}")
        if listing.status_code == 404:
            raise OSError(f"npm has no {package}@{version}")
        release = listing.raise_for_status().json()["dist"]
        with client.stream("GET", release["tarball"]) as response:
            archive.writelines(response.raise_for_status().iter_bytes())
        archive.seek(0)
        found = base64.b64encode(hashlib.file_digest(archive, "sha512").digest()).decode()
        if release.get("integrity") != f"sha512-{found}":
            raise OSError(f"{package}@{version} does not have the checksum that npm lists")
        _run("tar", "-xozf", archive.name, "-C", folder)  # before Python 3.11.4, tarfile has no safe way to unpack


def install_with_python(requirements: Sequence[str], folder: Path) -> None:
    """Install packages beside a copy of this interpreter. `folder/run MODULE ARGUMENTS` then runs a module."""
    if uv := os.environ.get("UV") or shutil.which("uv"):
        install = [uv, "pip", "install", "--python", sys.executable, "--compile-bytecode", "--link-mode", "copy"]
    else:
        install = [sys.executable, "-m", "pip", "install"]
    _run(*install, "--quiet", "--target", folder / "packages", *requirements)
    library, interpreter = Path(sysconfig.get_path("stdlib")), Path(sys.executable).resolve()
    shutil.copytree(
        library, folder / sys.platlibdir / library.name, ignore=shutil.ignore_patterns(*_LEFT_OUT_OF_PYTHON)
    )
    for name in ("bin", "libraries"):
        (folder / name).mkdir()
    shutil.copy(interpreter, folder / "bin/python")
    linked = subprocess.run(["ldd", interpreter, *folder.rglob("*.so")], capture_output=True, text=True).stdout
    for path in set(map(Path, re.findall(r"(/.+) \(0x", linked))):
        if not path.is_relative_to(folder):
            shutil.copy(path, folder / "libraries")
    if (loader := next((folder / "libraries").glob("ld-*"), None)) is None:
        raise OSError(f"ldd names no loader for {interpreter}")
    (folder / "run").write_text(_PYTHON_SCRIPT.replace("LOADER", loader.name))
    (folder / "run").chmod(0o755)


def _run(*command: str | Path) -> None:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise OSError(f"{Path(command[0]).name} failed: {done.stderr.strip()[-1000:]}")
