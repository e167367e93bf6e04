"""Reading a run from Python: its summary, and its episodes one at a time."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evalstream.errors import ConfigError, explain_os_errors, first_few, import_extra, nearest
from evalstream.results.episode_result import EpisodeResult, build_result, episode_id
from evalstream.results.flat_rows import column_types, flat_row
from evalstream.results.index import RunIndex, Status
from evalstream.results.summary import Summary, summarize
from evalstream.results.tally import SourceTally
from evalstream.store.folder import RunFolder, find_runs
from evalstream.store.plan import PlannedTask
from evalstream.store.records import EpisodeKey, Outcome
from evalstream.store.stream import read_at
from evalstream.system.json_values import loads

_OUTPUTS = Path("outputs")


def open_run(path: str | os.PathLike[str]) -> "Run":
    """Open a run folder, finished or live. A bare name is also looked for in `outputs/`. Raises ConfigError."""
    return Run(find_folder(path))


def find_folder(path: str | os.PathLike[str]) -> RunFolder:
    given = Path(os.path.expanduser(path))
    for candidate in (given, _OUTPUTS / given, *([given.parent] if os.path.isfile(given) else [])):
        if os.path.isfile(RunFolder(candidate).traces):
            return RunFolder(candidate.absolute())
    if os.path.isdir(given):
        inside = [str(given / folder.path.name) for folder in find_runs(given)]
        hint = f"; the runs in it are {first_few(inside, 8)}" if inside else ""
        raise ConfigError(f"{given} is not a run folder: it has no traces.jsonl{hint}")
    siblings = [folder.path.name for folder in find_runs(given.parent if given.parent != Path() else _OUTPUTS)]
    raise ConfigError(f"there is no run at {given}" + (f"; {nearest(given.name, siblings)}" if siblings else ""))


class Run:
    """A run as it stood when it was opened, or last refreshed. Made by `open_run` and `evaluate`."""

    def __init__(self, folder: RunFolder) -> None:
        self.path = folder.path
        self.name = Path(os.path.normpath(folder.path)).name
        with explain_os_errors(f"cannot read {folder.path}"):
            self._index = RunIndex(folder)

    def __repr__(self) -> str:
        sources = self._index.tally.at_step(self._index.tally.latest_step)
        scores = (f"{name} {source.scored}/{source.plan.episodes} scored" for name, source in sources.items())
        return f"<Run {self.name}: {', '.join([self.status, *scores])}>"

    @property
    def status(self) -> Status:
        """One of "running", "complete", "incomplete" (it ended by itself, owing episodes) and "interrupted"."""
        return self._index.status

    @property
    def config(self) -> dict[str, Any]:
        """The newest attempt's whole config, without secrets."""
        path = self._index.folder.latest("resolved/eval.json")
        try:
            return loads(path.read_bytes()) if path else {}
        except (OSError, ValueError) as error:
            raise ConfigError(f"cannot read {path} ({error})") from None

    @property
    def sources(self) -> list[str]:
        return list(self._index.tally.plan.sources)

    @property
    def steps(self) -> list[int]:
        """The training steps that an online run has evaluated."""
        return self._index.tally.steps

    @property
    def summary(self) -> Summary:
        """The scores in the shape of `summary.json`, computed from the stream. For an online run, the latest step's."""
        return summarize(self._index.tally, self._index.tally.latest_step)

    def summary_at(self, step: int) -> Summary:
        select_tallies(self, None, step)
        return summarize(self._index.tally, step)

    def refresh(self) -> bool:
        """Read what a live run has written since, and return whether there was anything."""
        return self._index.refresh()

    def episodes(
        self, source: str | None = None, step: int | None = None, *, unfinished: bool = False
    ) -> Iterator[EpisodeResult]:
        """Yield the scored and the failed episodes in the plan's order, and with `unfinished` the rest too."""
        tallies = select_tallies(self, source, step)
        return (
            self._result((name, at, task.key, rollout), tally, task)
            for (name, at), tally in tallies.items()
            for task in tally.plan.tasks
            for rollout, ended in enumerate(tally.episodes[task.key])
            if unfinished or ended is not None
        )

    def episode(self, id: str) -> EpisodeResult:
        """Find one episode by its id, or by any unique part of it, such as `task/rollout` or `task`."""
        key = find_episode(self, id)
        tally = self._index.tally.source_tallies[key[:2]]
        return self._result(key, tally, next(task for task in tally.plan.tasks if task.key == key[2]))

    def to_pandas(self, source: str | None = None, step: int | None = None, *, data: bool = False) -> Any:
        """A DataFrame with a row for each episode, and the columns of `export`'s tables. Extra: pandas."""
        pandas = import_extra("pandas", "pandas")
        columns = column_types(select_tallies(self, source, step).values(), data)
        return pandas.DataFrame([flat_row(one, data) for one in self.episodes(source, step)], columns=list(columns))

    def _result(self, key: EpisodeKey, tally: SourceTally, task: PlannedTask) -> EpisodeResult:
        ended = tally.episodes[task.key][key[3]]
        outcome = next(read_at(self._index.folder.traces, [ended.offset])) if ended else None
        assert outcome is None or isinstance(outcome, Outcome)
        read_data = functools.partial(self._index.task_data, task.digest)
        return build_result(key, outcome, tally.plan, task, functools.partial(self._index.transcript, key), read_data)


def index_of(run: Run) -> RunIndex:
    """The run's index, for evalstream's own commands, which need more than the public API."""
    return run._index


def select_tallies(run: Run, source: str | None, step: int | None) -> dict[tuple[str, int | None], SourceTally]:
    """The tallies of a source and step, where None means all. Raises ConfigError if the run has no such one."""
    if source is not None and source not in run.sources:
        raise ConfigError(f"{run.name} has no source {source!r}; {nearest(source, run.sources)}")
    if step is not None and step not in run.steps:
        known = f"its steps are {', '.join(map(str, run.steps))}" if run.steps else "it has no steps"
        raise ConfigError(f"{run.name} has no step {step}; {known}")
    tallies = index_of(run).tally.source_tallies
    keys = sorted(tallies, key=lambda key: (key[1] or 0, run.sources.index(key[0])))
    return {key: tallies[key] for key in keys if source in (None, key[0]) and step in (None, key[1])}


def find_episode(run: Run, wanted: str, in_source: str | None = None, at_step: int | None = None) -> EpisodeKey:
    exact: list[EpisodeKey] = []
    partial: list[EpisodeKey] = []
    for (source, step), tally in select_tallies(run, in_source, at_step).items():
        text = wanted if step is None else wanted.removesuffix(f"@{step}")
        for task in tally.episodes:
            for rollout in range(tally.plan.group_size):
                key = source, step, task, rollout
                if episode_id(key) == wanted:
                    return key
                if text in (task, f"{task}/{rollout}", f"{source}/{task}", f"{source}/{task}/{rollout}"):
                    exact.append(key)
                elif (start := text.removeprefix(f"{source}/").removesuffix(f"/{rollout}")) and task.startswith(start):
                    partial.append(key)
    found = exact or partial
    if not found:
        raise ConfigError(f"{run.name} has no episode {wanted!r}; `evalstream show RUN --episodes` lists them")
    if len(found) > 1:
        raise ConfigError(f"{wanted!r} fits {len(found):,} episodes: {first_few(list(map(episode_id, found)), 6)}")
    return found[0]
