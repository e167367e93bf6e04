"""Shows download progress on stderr: a bar on a terminal, otherwise a line every few seconds."""

import sys
import time
from typing import TYPE_CHECKING

from launcher.console.text import inert, say
from launcher.inference.startup_messages import Downloading

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_LINE_SECONDS = 5.0


class DownloadBar:
    def __init__(self, model: str) -> None:
        self._model = model
        self._bar: Progress | None = None
        self._tasks: dict[str, TaskID] = {}
        self._last_lines: dict[str, tuple[float, int]] = {}

    def show(self, report: Downloading) -> None:
        if not self._tasks and not self._last_lines:
            say(f"Downloading {self._model}, which is then kept for later runs")
        if not sys.stderr.isatty():
            return self._print_line(report)
        if self._bar is None:
            from rich import progress
            from rich.console import Console

            name = progress.TextColumn("  {task.description}", markup=False)
            columns = progress.BarColumn(), progress.DownloadColumn(), progress.TransferSpeedColumn()
            self._bar = progress.Progress(name, *columns, progress.TimeRemainingColumn(), console=Console(stderr=True))
            self._bar.start()
        if report.file not in self._tasks:
            self._tasks[report.file] = self._bar.add_task(inert(report.file), total=report.total or None)
        return self._bar.update(self._tasks[report.file], completed=report.done)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()

    def _print_line(self, report: Downloading) -> None:
        when, done = self._last_lines.get(report.file, (-_LINE_SECONDS, -1))
        if report.done != done and (report.done == report.total or time.monotonic() - when >= _LINE_SECONDS):
            self._last_lines[report.file] = time.monotonic(), report.done
            total = f" of {report.total / 1e6:.0f}" if report.total else ""
            say(f"  {report.file}: {report.done / 1e6:.0f}{total} MB")
