"""The paths of the files in a run folder."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from evalstream.system.files import safe_name
from evalstream.system.json_values import loads


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def traces(self) -> Path:
        return self.path / "traces.jsonl"

    @property
    def plan(self) -> Path:
        return self.path / "plan.json"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def lock(self) -> Path:
        return self.path / "run.lock"

    def summary(self, step: int | None = None) -> Path:
        return (self.path if step is None else self.path / "steps" / str(step)) / "summary.json"

    def configs(self, attempt: int) -> Path:
        return self.path / "configs" / f"attempt_{attempt}"

    def logs(self, attempt: int) -> Path:
        return self.path / "logs" / f"attempt_{attempt}"

    def address(self, attempt: int, source: str) -> Path:
        return self.configs(attempt) / "resolved" / "envs" / "eval" / f"{safe_name(source)}.address"

    def env_log(self, attempt: int, source: str) -> Path:
        return self.logs(attempt) / "envs" / "eval" / f"{safe_name(source)}.log"

    def attempts(self) -> list[int]:
        numbers = (found.name.removeprefix("attempt_") for found in self.path.glob("configs/attempt_*"))
        return sorted(int(number) for number in numbers if number.isdecimal())

    def latest(self, name: str) -> Path | None:
        """The newest attempt's copy of a config file, such as "eval.toml"."""
        copies = (self.configs(attempt) / name for attempt in reversed(self.attempts()))
        return next((copy for copy in copies if copy.is_file()), None)

    def is_run(self) -> bool:
        return self.traces.is_file()

    def is_complete(self) -> bool:
        """Whether it has a summary that says so."""
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            return bool(loads(self.summary().read_bytes())["status"] == "complete")
        return False


def find_runs(directory: Path) -> list[RunFolder]:
    """The runs directly under a directory, the most recently written first."""
    streams = sorted(directory.glob("*/traces.jsonl"), key=lambda path: path.stat().st_mtime, reverse=True)
    return [RunFolder(stream.parent) for stream in streams]
