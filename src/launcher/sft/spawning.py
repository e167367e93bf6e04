"""Starting a trainer or a server of the user's."""

import json
import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from evalstream.system.child import Child
from evalstream.system.processes import python_command
from launcher.processes.child_log import ChildLog
from launcher.processes.supervise import PATIENCE_SECONDS


def start(
    command: Sequence[str], cwd: Path | None, log: ChildLog, environment: Mapping[str, str], text: str = ""
) -> Child:
    """`text` goes to the program's stdin."""
    startup_message = {"command": list(command), "cwd": cwd and str(cwd), "input": text}
    environment = {"PYTHONUNBUFFERED": "1", **environment, "PATH": _search_path()}
    return Child(python_command("launcher.processes.supervise"), log, environment, json.dumps(startup_message).encode())


def end(child: Child) -> None:
    child.end(PATIENCE_SECONDS + 2)


def why_unrunnable(program: str, cwd: Path) -> str | None:
    if not cwd.is_dir():
        return f"it is to run in {cwd}, which is not a folder"
    if os.sep not in program:
        return None if shutil.which(program, path=_search_path()) else f"there is no program {program!r} on the PATH"
    return None if shutil.which(cwd / program) else f"{cwd / program} is not an executable file"


def _search_path() -> str:
    """Add our virtual environment's scripts to PATH, so that `python` is found even if it is not activated."""
    return os.pathsep.join([os.environ.get("PATH", os.defpath), str(Path(sys.executable).parent)])
