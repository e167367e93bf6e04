"""One timed run of one tool, which counts only if the server and the tool's own output agree that the work was done."""

import math
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import psutil

from perf.measure import Cost, CpuSample, Invalid, Snapshot, measure
from perf.mock import Mock, Served, start_mock
from perf.tools import Baseline, Evalstream, Inspect, LmEval, Peer, Tool
from perf.work import Work, image_bytes, write_rows


@dataclass
class Trial:
    tool: str
    work: Work
    server: dict[str, Any]
    cost: Cost
    served: Served
    folder: Path
    cpu_at_first_call: CpuSample
    cpu_at_end: CpuSample
    at_pause: Snapshot | None

    @property
    def until_first_call(self) -> float:
        return self.served.first_call - self.cost.launched


class Bench:
    def __init__(self, scratch: Path, cache: Path, scale: float, repeats: int) -> None:
        self.ours, self.baseline = Evalstream(), Baseline(cache)
        self.lm_eval, self.inspect = LmEval(cache), Inspect(cache)
        self.repeats = repeats
        self.trials: list[dict[str, Any]] = []
        self._scratch = scratch
        self.scale = scale
        self._warm: set[Tool] = set()
        self._medians: list[Trial] = []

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
        self.trials.append({**asdict(trial), "folder": trial.folder.name, "resumed": bool(resuming)})
        cost = trial.cost
        print(
            f"  {tool.name}, {work.episodes:,} episodes{' resumed' if resuming else ''}, "
            f"{f'{work.least_in_flight} to ' if work.least_in_flight else ''}{work.in_flight} in flight: "
            f"{cost.seconds:.2f} s, {cost.cpu_seconds:.2f} s of CPU, {cost.megabytes:.0f} MB",
            file=sys.stderr,
        )
        return trial

    def in_turns(self, *runs: tuple[Tool, Work, dict[str, Any]]) -> list[Trial]:
        """Each one's median run. They take turns, so that a machine whose speed drifts treats all alike."""
        rounds = [[self.run(tool, work, **server) for tool, work, server in runs] for _ in range(self.repeats)]
        medians = [
            sorted(trials, key=lambda trial: trial.cost.seconds)[self.repeats // 2]
            for trials in zip(*rounds, strict=True)
        ]
        self._medians += medians
        return medians

    def median(self, tool: Tool, work: Work, **server: Any) -> Trial:
        """The median run, which an earlier row may have made already."""
        for trial in reversed(self._medians):
            if (trial.tool, trial.work, trial.server) == (tool.name, work, server):
                return trial
        return self.in_turns((tool, work, server))[0]

    def _run(self, tool: Tool, work: Work, resuming: Trial | None, server: dict[str, Any]) -> Trial:
        folder = resuming.folder if resuming else Path(tempfile.mkdtemp(prefix=f"{tool.name}-", dir=self._scratch))
        write_rows(work, folder)
        with start_mock(pause_after=work.pause_after, **server) as mock:
            pause, command = _Pause(work, mock), tool.command(work, mock.url, folder)
            cost, samples = measure(command, folder, tool.environment(mock.url, folder), pause.poll, work.stop_at_pause)
            served = mock.served()
        try:
            _check(tool, work, folder, served, resuming.served if resuming else None)
        except (OSError, ValueError, LookupError) as error:
            raise Invalid(f"cannot read what {tool.name} scored: {error!r}") from None
        at_first_call = _interpolate(samples, served.first_call or cost.launched)
        return Trial(tool.name, work, server, cost, served, folder, at_first_call, samples[-1], pause.snapshot)


class _Pause:
    """Examines the processes once every slot waits for the paused server, then stops the run or lets it go on."""

    def __init__(self, work: Work, mock: Mock) -> None:
        self._work, self._mock = work, mock
        self.snapshot: Snapshot | None = None

    def poll(self, launcher: psutil.Process) -> None:
        work = self._work
        if work.pause_after is None or self.snapshot:
            return
        if self._mock.served().held >= min(work.in_flight, work.episodes - work.pause_after):
            self.snapshot = Snapshot.of(launcher)
            if work.stop_at_pause:
                launcher.terminate()
            else:
                self._mock.release()


def _check(tool: Tool, work: Work, folder: Path, served: Served, before_resume: Served | None) -> None:
    played = before_resume or served
    episodes = (work.pause_after or 0) if work.stop_at_pause else work.episodes
    scored, mean = tool.result(folder)
    checks: list[tuple[str, float, float]] = [
        ("calls answered", served.replies, 0 if before_resume else episodes * work.turns),
        ("tasks asked", played.tasks, episodes // work.rollouts),
        ("episodes scored", scored, episodes),
        ("score", mean, 1 - played.wrong / max(1, played.replies)),
    ]
    if isinstance(tool, Evalstream):
        recorded = tool.recorded(folder)
        checks += [
            ("episodes planned", recorded.planned, work.episodes),
            ("turns recorded", recorded.turns, played.replies),
            ("characters recorded", recorded.characters, played.characters),
            ("prompt token ids recorded", recorded.prompt_token_ids, played.prompt_token_ids),
            ("replies streamed", played.streamed, played.replies * work.stream),
            ("asking for token ids", played.prompt_token_ids > 0, work.token_ids),
            ("sending every image", played.request_bytes > image_bytes(work) * work.rollouts * 4 / 3, True),
        ]
    for what, found, wanted in checks:
        if not math.isclose(found, wanted):
            raise Invalid(f"{tool.name}: {what} should be {wanted}, not {found}")


def _interpolate(samples: list[CpuSample], at: float) -> CpuSample:
    before = [sample for sample in samples if sample.at <= at][-1]
    after = next((sample for sample in samples if sample.at > at), None)
    if after is None:
        return before
    share = (at - before.at) / (after.at - before.at)
    launcher, total = after.launcher - before.launcher, after.total - before.total
    return CpuSample(at, before.launcher + share * launcher, before.total + share * total)
