"""Progress on stderr: a live table on a terminal, plain lines anywhere else."""

import asyncio
import contextlib
import logging
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from evalstream.results.tally import Tally
from launcher.console.text import count, duration, inert, say

if TYPE_CHECKING:
    from rich.table import Table

_REFRESH_SECONDS = 0.25


@dataclass
class SourceProgress:
    name: str
    done: int
    planned: int
    in_flight: int
    errors: int
    mean: str
    metrics: str
    tokens: str
    eta: str


class Progress:
    title = "source"
    """What each row is."""

    def __init__(self, run: Tally, step: int | None, in_flight: Mapping[str, int]) -> None:
        self._tallies = tallies = run.at_step(step)
        self._outages = run.outages
        self._in_flight = in_flight
        self._started = time.monotonic()
        self._rejoined = {name: tally.scored for name, tally in tallies.items()}
        self._error_at_start = {name: tally.last_error for name, tally in tallies.items()}

    def rows(self) -> Iterator[SourceProgress]:
        for name, tally in self._tallies.items():
            new, running = tally.scored - self._rejoined[name], self._in_flight.get(name, 0)
            eta = duration(tally.owed * (time.monotonic() - self._started) / new) if new and running else "-"
            spends = [seat.spend for seat in tally.seats.values()]
            metered = any(spend.calls > spend.unmetered for spend in spends)
            means = {metric: total / n for metric, (total, n) in tally.metric_sums.items() if n}
            yield SourceProgress(
                inert(name),
                tally.scored,
                tally.plan.episodes,
                running,
                tally.errors,
                "-" if tally.running_mean is None else f"{tally.running_mean:.3f}",
                inert(" ".join(f"{metric}={mean:.3g}" for metric, mean in list(means.items())[:4])),
                count(sum(spend.tokens for spend in spends)) if metered else "-",
                eta,
            )

    def first_errors(self) -> Iterator[str]:
        """Yield each source's first error, once. Later ones are only counted and logged."""
        for name, before in list(self._error_at_start.items()):
            if (error := self._tallies[name].last_error) != before:
                del self._error_at_start[name]
                yield f"{name}: an episode failed with {error:.500}"

    def lines(self) -> Iterator[str]:
        for row in self.rows():
            yield (
                f"[{duration(time.monotonic() - self._started)}] {row.name}: {row.done}/{row.planned} done, "
                f"{row.in_flight} in flight, {row.errors} errors, mean {row.mean}, "
                f"{row.metrics + ', ' if row.metrics else ''}{row.tokens} tokens, ETA {row.eta}"
            )
        yield from self._waits()

    def _waits(self) -> list[str]:
        return [inert(outage.describe()) for outage in self._outages.values()]

    def table(self) -> "Table":
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        table = Table(box=None, header_style="dim", pad_edge=False)
        table.caption = Text("\n".join(self._waits()), "yellow", justify="left") if self._outages else None
        for title in (self.title, "", "done", "in flight", "errors", "mean", "tokens", "ETA", ""):
            table.add_column(title, justify="left" if title in (self.title, "") else "right", no_wrap=bool(title))
        for row in self.rows():
            table.add_row(
                Text(row.name, "bold"),
                ProgressBar(row.planned, row.done, width=14),
                f"{row.done}/{row.planned}",
                str(row.in_flight),
                Text(str(row.errors), "red" if row.errors else ""),
                row.mean,
                row.tokens,
                row.eta,
                Text(row.metrics, "dim"),
            )
        return table


@contextlib.asynccontextmanager
async def show_progress(progress: Progress, interval: float) -> AsyncIterator[None]:
    with contextlib.ExitStack() as stack:
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.live import Live

            console = Console(stderr=True, markup=False, emoji=False, highlight=False)
            live = stack.enter_context(Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False))
            draw: Callable[[], None] = lambda: live.update(progress.table(), refresh=True)  # noqa: E731
            interval = _REFRESH_SECONDS
        else:
            draw = lambda: _say_lines(list(progress.lines()))  # noqa: E731

        async def keep_drawing() -> None:
            while True:
                await asyncio.sleep(interval)
                for line in progress.first_errors():
                    say(line)
                with contextlib.suppress(OSError):
                    draw()

        drawing = asyncio.create_task(keep_drawing())
        try:
            yield
        finally:
            drawing.cancel()


def _say_lines(lines: list[str]) -> None:
    if lines:  # a sweep has none until a variant has begun
        say("\n".join(lines))


def say_log_record(record: logging.LogRecord) -> None:
    """Print a record, unless it is marked `log_only`: an error that the progress or the results report anyway."""
    if not getattr(record, "log_only", False):
        say(record.getMessage())


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say_log_record(record)


def show_warnings() -> None:
    logging.getLogger("evalstream").addHandler(_Warnings(logging.WARNING))
