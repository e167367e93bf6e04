"""What the sandbox tests set up: scripted agents, task folders and an image."""

import contextlib
import json
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import psutil
import pytest

from rig.model import tool_call
from rig.workspace import ROOT

TASKS = ROOT / "configs/eval/terminal-tasks"
IMAGE = "docker.io/library/python:3.13-slim"
"""What our tasks build on. The tests import a stand-in under this name, into a store of their own."""

_PROGRAMS = "awk base64 bash cat chmod cut date env find grep head hostname id ln ls mkdir mktemp mv pwd rm sed seq sh"
_PROGRAMS += " setsid sha256sum sleep sort tar timeout touch python3"

_REST_OF_GLIBC = ("libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1")  # older programs link these by name


def _starts(*command):
    return bool(shutil.which(command[0])) and subprocess.run(command, capture_output=True).returncode == 0


needs_bubblewrap = pytest.mark.skipif(
    not _starts("bwrap", "--unshare-all", "--ro-bind", "/", "/", "true"),
    reason="needs bubblewrap, and user namespaces",
)
needs_python = pytest.mark.skipif(not Path("/usr/bin/python3").exists(), reason="needs /usr/bin/python3")


def call(name, **arguments):
    return tool_call(name, json.dumps(arguments))


def agent(*steps):
    """Replies with each step in turn, and then with "done". Text is a shell command."""

    def script(request):
        if request.turn >= len(steps):
            return "done"
        return call("bash", command=step) if isinstance(step := steps[request.turn], str) else step

    return script


def tool_outputs(request):
    return [message["content"] for message in request.messages if message["role"] == "tool"]


def running(*command):
    """Processes on this host, in a container or not, with exactly this command line."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if tuple(process.cmdline()) == command:
                found.append(process)
    return found


def harbor_task(ws, name, check="true", toml="", files=None, portable=True):
    """A task in tasks/NAME whose instruction is its name, and which passes if the shell command `check` does."""
    own = "[metadata.evalstream]\nportable = true\n" if portable else ""
    network = "" if "[environment]" in toml else "[environment]\nallow_internet = false\ncpus = 0.1\nmemory = '256M'\n"
    contents = {
        "instruction.md": name,
        "task.toml": f"{toml}\n{own}{network}",
        "environment/Dockerfile": f"FROM {IMAGE}\nWORKDIR /app\n",
        "tests/test.sh": f"if {check}; then echo 1; else echo 0; fi >/logs/verifier/reward.txt\n",
    }
    for path, content in (contents | (files or {})).items():
        if content is not None:
            (target := ws.path / "tasks" / name / path).parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(content if isinstance(content, bytes) else content.encode())
    return ws.path / "tasks" / name


def pack_root(archive):
    """A small root file system, from this host's own programs."""
    programs = {name: shutil.which(name, path="/usr/bin:/bin") for name in _PROGRAMS.split()}
    library = Path(_output(programs["python3"], "-I", "-c", "import os; print(os.path.dirname(os.__file__))").strip())
    linked = _output("ldd", *programs.values(), *map(str, library.glob("lib-dynload/*.so")))

    def needed(entry):
        return (
            None if re.search(r"/(test|config-[^/]*|idlelib|lib2to3|tkinter|sitecustomize.py)$", entry.name) else entry
        )

    with tarfile.open(archive, "w", dereference=True) as root:
        for name, path in programs.items():
            root.add(path, f"usr/bin/{name}")
        libraries = set(map(Path, re.findall(r"(/\S+) \(0x", linked)))
        [libc] = (path for path in libraries if path.name == "libc.so.6")
        for path in libraries | {libc.with_name(name) for name in _REST_OF_GLIBC}:
            root.add(path)
        root.add(library, filter=needed)
        link, scratch = tarfile.TarInfo("bin"), tarfile.TarInfo("tmp")
        link.type, link.linkname, scratch.type, scratch.mode = tarfile.SYMTYPE, "usr/bin", tarfile.DIRTYPE, 0o1777
        root.addfile(link)
        root.addfile(scratch)


def _output(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout
