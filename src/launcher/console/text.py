"""Printing text so that a terminal cannot take any of it for a command."""

import contextlib
import os
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from evalstream.errors import first_few

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    """Spell out the characters that a terminal would act on, such as the start of an escape code."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def say(text: str) -> None:
    """Print a line on stderr, ignoring errors: a closed terminal must not end a run."""
    with contextlib.suppress(OSError):
        print(inert(text), file=sys.stderr, flush=True)


def command_line(script: str, *arguments: str) -> str:
    """Spell a command for the user to copy, with `uv run` if this one was started that way."""
    runner = ["uv", "run"] if "UV_RUN_RECURSION_DEPTH" in os.environ else []
    is_own_script = runner and script in ("eval", "sft")  # `rescore`, `show` and others exist only as subcommands
    return shlex.join([*runner, *([] if is_own_script else ["evalstream"]), script, *arguments])


def short_path(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def skipping_lines(damaged: Sequence[int], file: str) -> str:
    return f"Skipping damaged line{'s' * (len(damaged) > 1)} {first_few(damaged)} of {file}; the rest counts"


def count(number: float) -> str:
    for size, unit in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if number >= size:
            return f"{number / size:.1f}{unit}"
    return f"{number:.0f}"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 60:
        return f"{seconds:.1f}s" if seconds < 10 else f"{seconds:.0f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02d}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02d}m"


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
