"""A sweep's progress: one row for each variant that has begun."""

import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from evalstream.results.tally import Tally
from evalstream.store.plan import Plan
from launcher.console.progress import Progress, SourceProgress
from launcher.console.text import count, duration


class _Variant(NamedTuple):
    tally: Tally
    progress: Progress
    started: float
    rejoined: int


class SweepProgress(Progress):
    title = "variant"

    def __init__(self) -> None:
        super().__init__(Tally(Plan({})), None, {})
        self._variants: dict[str, _Variant] = {}

    def add(self, name: str, tally: Tally, in_flight: Mapping[str, int]) -> None:
        rejoined = sum(source.scored for source in tally.at_step(None).values())
        self._variants[name] = _Variant(tally, Progress(tally, None, in_flight), time.monotonic(), rejoined)

    def rows(self) -> Iterator[SourceProgress]:
        for name, (tally, progress, started, rejoined) in self._variants.items():
            rows = list(progress.rows())
            done, planned, in_flight, errors = (
                sum(getattr(row, field) for row in rows) for field in ("done", "planned", "in_flight", "errors")
            )
            new, tokens = done - rejoined, tally.spend.tokens
            eta = duration((planned - done) * (time.monotonic() - started) / new) if new and in_flight else "-"
            mean = rows[0].mean if len(rows) == 1 else "-"  # one over sources would weight them by their progress
            yield SourceProgress(
                name, done, planned, in_flight, errors, mean, "", count(tokens) if tokens else "-", eta
            )

    def first_errors(self) -> Iterator[str]:
        for name, variant in self._variants.items():
            yield from (f"{name}: {line}" for line in variant.progress.first_errors())

    def _waits(self) -> list[str]:
        return list(dict.fromkeys(line for variant in self._variants.values() for line in variant.progress._waits()))
