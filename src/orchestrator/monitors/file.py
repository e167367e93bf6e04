"""`metrics.jsonl`: how the run went, over time. The episodes themselves are in the stream."""

import math
import time
from typing import Any

from evalstream.config.monitors import FileMonitorConfig
from evalstream.monitor import EndStatus, Monitor, RunInfo
from evalstream.store.folder import RunFolder
from evalstream.store.records import FILE_VERSION, now
from orchestrator.monitors.rows import append_row


class FileMonitor(Monitor):
    def __init__(self, config: FileMonitorConfig) -> None:
        self._interval = config.interval
        self._next_progress = -math.inf

    def start(self, run: RunInfo) -> None:
        self._run = run

    def plan(self, plan: dict[str, Any]) -> None:
        # Not in `start`, since a launch may yet be refused there, and must then leave nothing behind.
        self.report("start", {"name": self._run.name, "model": self._run.model, "online": self._run.online})
        self.report("plan", plan)

    def progress(self, progress: dict[str, Any]) -> None:
        if time.monotonic() >= self._next_progress:
            self._next_progress = time.monotonic() + self._interval
            self.report("progress", progress)

    def report(self, kind: str, figures: dict[str, Any]) -> None:
        head = {"version": FILE_VERSION, "kind": kind, "at": now(), "attempt": self._run.attempt}
        append_row(RunFolder(self._run.path).metrics, head | figures | {"kind": kind})

    def summary(self, summary: dict[str, Any]) -> None:
        self.report("summary", summary)

    def end(self, status: EndStatus, reason: str | None) -> None:
        if RunFolder(self._run.path).configs(self._run.attempt).is_dir():
            self.report("end", {"status": status, "reason": reason})
