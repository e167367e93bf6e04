"""`[select]`: which of a taskset's tasks a run plays."""

import re
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from evalstream.config.base_model import Table

Outcome = Literal["failed", "passed", "truncated", "unparsed"]


def positions(entry: int | str) -> list[range]:
    """The positions that one entry of `idx` names, such as `7`, `"100:"` or `"0:10,17"`."""
    found = []
    for part in str(entry).split(","):
        if not (parsed := re.fullmatch(r"(\d+)|(\d*):(\d*)(?::(\d*))?", part.strip())):
            raise ValueError(f"{part!r} should be a position from 0, or a slice such as '0:10', '100:' or '::2'")
        single, start, stop, step = parsed.groups()
        bounds = (single, int(single) + 1, 1) if single else (start or 0, stop or sys.maxsize, step or 1)
        first, end, stride = (min(int(bound), sys.maxsize) for bound in bounds)
        if first >= end or not stride:
            raise ValueError(f"{part!r} names no position")
        found.append(range(first, end, stride))
    return found


def _as_texts(value: Any) -> Any:
    entries = value if isinstance(value, list) else [value]
    return [str(entry) if type(entry) is int else entry for entry in entries]


def _check_positions(entries: list[str]) -> list[str]:
    for entry in entries:
        positions(entry)
    return entries


Texts = Annotated[list[str], BeforeValidator(_as_texts)]


class TaskMatch(Table):
    """A task matches if any of the lists names it."""

    idx: Annotated[Texts, AfterValidator(_check_positions)] = []
    """Positions in the taskset, from 0, and slices such as "0:10", "100:" or "::2"."""
    ids: Texts = []
    """Values of a task's `id` field."""
    keys: Texts = []
    """Task keys, as `show` prints them."""
    names: Texts = []
    """Values of a task's `name` field."""
    tags: Texts = []
    """Tags, such as "subject=algebra"."""


class SelectConfig(Table):
    """The steps apply in the order of these keys."""

    include: TaskMatch = Field(default_factory=TaskMatch)
    exclude: TaskMatch = Field(default_factory=TaskMatch)
    from_run: Path | None = None
    """Keep only the tasks that this run has."""
    outcome: Outcome | None = None
    """With from_run: only the tasks on which a rollout ended so."""
    shuffle: bool | None = None
    """Shuffle the tasks that are left, into the order that prime-rl gives them."""
    seed: int | None = Field(default=None, ge=-(2**63), lt=2**64)
    """Seeds the shuffle alone. Default: 0."""
    skip: int = Field(default=0, ge=0, lt=2**62)
    """Drop this many from the start."""
    limit: int | None = Field(default=None, ge=1, lt=2**62)
    """Take at most this many: another name for num_examples."""
