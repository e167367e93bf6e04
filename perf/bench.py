"""One timed run of one tool, which counts only if the server and the tool's own output agree that the work was done."""

import json
import math
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from perf.measure import Cost, Invalid, measure
from perf.mock import Served, expected_score, question, start_mock
from perf.tools import Evalstream, Inspect, LmEval, Peer, Tool, Work


@dataclass
class Trial:
    tool: str
    work: Work
    cost: Cost
    served: Served
    folder: Path

    @property
    def until_first_call(self) -> float:
        return self.served.first_call - self.cost.launched


class Bench:
    def __init__(self, scratch: Path, cache: Path, scale: float, repeats: int) -> None:
        self.ours, self.lm_eval, self.inspect = Evalstream(), LmEval(cache), Inspect(cache)
        self.repeats = repeats
        self.trials: list[dict[str, Any]] = []
        self._scratch = scratch
        self.scale = scale
        self._warm: set[Tool] = set()

    def size(self, full: int) -> int:
        return max(4, round(full * self.scale))

    def warm(self, tool: Tool) -> None:
        """Install it, and have it write its bytecode and bring its files into memory."""
        if tool not in self._warm:
            if isinstance(tool, Peer):
                tool.install()
            self._run(tool, Work(8), None, {})
            self._warm.add(tool)

    def run(self, tool: Tool, work: Work, *, resuming: Trial | None = None, **server: Any) -> Trial:
        self.warm(tool)
        trial = self._run(tool, work, resuming, server)
        self.trials.append({**asdict(trial), "folder": trial.folder.name, "server": server, "resumed": bool(resuming)})
        cost = trial.cost
        print(
            f"  {tool.name}, {work.tasks * work.rollouts:,} episodes{' resumed' if resuming else ''}, "
            f"{f'{work.least_in_flight} to ' if work.least_in_flight else ''}{work.in_flight} in flight: "
            f"{cost.seconds:.2f} s, {cost.cpu_seconds:.2f} s of CPU, {cost.megabytes:.0f} MB",
            file=sys.stderr,
        )
        return trial

    def median(self, tool: Tool, work: Work, **server: Any) -> Trial:
        trials = [self.run(tool, work, **server) for _ in range(self.repeats)]
        return sorted(trials, key=lambda trial: trial.cost.seconds)[len(trials) // 2]

    def _run(self, tool: Tool, work: Work, resuming: Trial | None, server: dict[str, Any]) -> Trial:
        folder = resuming.folder if resuming else Path(tempfile.mkdtemp(prefix=f"{tool.name}-", dir=self._scratch))
        (folder / "rows.jsonl").write_text("".join(json.dumps(question(number)) + "\n" for number in range(work.tasks)))
        with start_mock(**server) as mock:
            cost = measure(tool.command(work, mock.url, folder), folder, tool.environment(mock.url, folder))
            served = mock.served()
        try:
            scored, mean = tool.result(folder)
        except (OSError, ValueError, LookupError) as error:
            raise Invalid(f"cannot read what {tool.name} scored: {error!r}") from None
        episodes = work.tasks * work.rollouts
        for what, found, wanted in (
            ("calls answered", served.replies, 0 if resuming else episodes * work.turns),
            ("tasks asked", served.tasks, 0 if resuming else work.tasks),
            ("episodes scored", scored, episodes),
            ("score", mean, expected_score(work.tasks)),
        ):
            if not math.isclose(found, wanted):
                raise Invalid(f"{tool.name}: {what} should be {wanted}, not {found}")
        return Trial(tool.name, work, cost, served, folder)
