"""Telling the user that a resumed run holds scores from before a correction to the graders."""

import contextlib

from evalstream.results.tally import Tally
from evalstream.store.folder import RunFolder
from evalstream.store.records import FILE_VERSION
from evalstream.system.files import write_json
from evalstream.system.json_values import loads
from launcher.console.text import command_line, short_path

_FILE = "resolved/grading.json"
_REVISION = 1
"""Raise it with each release that corrects a built-in grader. A taskset's `version` would refuse the resume."""


def track_grading(folder: RunFolder, attempt: int, tally: Tally) -> list[str]:
    """Save the graders' revision while the run has no score. After that, return a warning if it has changed."""
    if not tally.graded:
        write_json(folder.configs(attempt) / _FILE, {"version": FILE_VERSION, "revision": _REVISION})
        return []
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        if (saved := folder.latest(_FILE)) and loads(saved.read_bytes())["revision"] == _REVISION:
            return []
    note = "This run's earlier episodes were graded by older code, and the built-in graders have been corrected since"
    if tally.plan.online:  # which cannot be rescored
        return [note]
    return [
        f"{note}. To grade all alike, without calling the model: {command_line('rescore', short_path(folder.path))}"
    ]
