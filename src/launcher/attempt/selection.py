"""From a config's `[select]`, `num_examples` and `shuffle` to what a source's env-server is asked for."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from evalstream.config.eval import EvalConfig, SourceConfig
from evalstream.config.select import Outcome, TaskMatch, positions
from evalstream.errors import ConfigError, nearest
from evalstream.wire.selection import Match, Selection

if TYPE_CHECKING:
    from evalstream.results.tally import EpisodeSummary

_ENDED_SO: dict[Outcome, Callable[["EpisodeSummary"], bool]] = {
    "failed": lambda episode: not episode.passed,
    "passed": lambda episode: episode.passed,
    "truncated": lambda episode: episode.stop != "done",
    "unparsed": lambda episode: episode.unparsed,
}


def choice_for(config: EvalConfig, source: SourceConfig) -> tuple[int, int | None, Selection]:
    """The count, the seed of a shuffle by hash, and the rest. Raises ConfigError.

    Each key that the source sets wins over the run's, under either of its names.
    """
    select = config.select.under(source.select)
    count = _first(source.select.limit, source.num_examples, config.select.limit, config.num_examples)
    selection = Selection(_match(select.include), _match(select.exclude), skip=select.skip)
    if select.from_run:
        selection.among = _tasks_of(select.from_run, source.name, select.outcome)
    elif select.outcome:
        raise ConfigError("select.outcome needs select.from_run, the run in which the tasks ended so")
    shuffle_seed = None
    if source.select.shuffle is not None or (source.shuffle is None and config.select.shuffle is not None):
        if _first(source.select.shuffle, config.select.shuffle):
            selection.permutation_seed = select.seed or 0
    elif config.of(source, "shuffle"):
        shuffle_seed = _first(select.seed, config.seed)
    return count, shuffle_seed, selection


def _first(*values: int | None) -> int:
    return next(value for value in values if value is not None)


def _match(match: TaskMatch) -> Match | None:
    spans = [(span.start, span.stop, span.step) for entry in match.idx for span in positions(entry)]
    values = {kind: values for kind, values in match if kind != "idx" and values}
    return Match(spans, values) if spans or values else None


def _tasks_of(path: Path, name: str, outcome: Outcome | None) -> list[str]:
    """The keys and examples of the chosen tasks in that run's source called `name`, or in its only source."""
    from evalstream.results.run import index_of
    from launcher.results.selection import read_run

    try:
        run = read_run(str(path))
    except ConfigError as error:
        raise ConfigError(f"select.from_run: {error}") from None
    tallies = index_of(run).tally.at_step(index_of(run).tally.latest_step)
    if name not in tallies and len(tallies) != 1:
        raise ConfigError(f"select.from_run: {run.name} has no source {name!r}; {nearest(name, tallies)}")
    tally = tallies[name if name in tallies else next(iter(tallies))]
    tasks = tally.plan.tasks
    if outcome:
        keys = {task.key for task, _, episode in tally.scored_episodes() if _ENDED_SO[outcome](episode)}
        tasks = [task for task in tasks if task.key in keys]
        if not tasks:
            raise ConfigError(f"select.outcome: no episode of this source in {run.name} is {outcome}")
    return [value for task in tasks for value in (task.key, task.example) if value]
