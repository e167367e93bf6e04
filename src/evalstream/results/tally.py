"""Running totals of a run's records: scores, errors and usage for each planned source.

It does no I/O. The live run and every reader feed it the same records, so all report the same figures.
"""

import itertools
import math
import operator
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from evalstream.messages import Usage
from evalstream.store.plan import Plan, PlannedTask, SourcePlan
from evalstream.store.records import (
    Attempt,
    CorpusMetrics,
    Decision,
    End,
    Epoch,
    Failure,
    OfEpisode,
    Outage,
    Outcome,
    Record,
    Rejection,
    TaskData,
    Turn,
)
from evalstream.system.compact import CompactList, CompactMap
from evalstream.system.json_values import digest

_OF_TASKSET_CODE = ("TasksetError", "ScoreError")


class EpisodeSummary(Struct, gc=False, array_like=True):
    """What is kept in memory of an episode's latest outcome; the rest is in the stream at `offset`."""

    offset: int
    reward: float | None
    passed: bool
    stop: str
    unparsed: bool
    diverged: bool
    seconds: float
    metrics: dict[str, float] | None
    seats: dict[str, float] | None
    error: str | None
    answer: str | None


class Episodes(Mapping[str, list[EpisodeSummary | None]]):
    """By a task's key, in the plan's order, the latest outcome of each of its rollouts."""

    def __init__(self, plan: SourcePlan) -> None:
        self._tasks, self._size = plan.tasks, plan.group_size
        self.positions = CompactMap()
        """Of each task in the plan, by its key."""
        self.positions.number(map(operator.attrgetter("key"), plan.tasks))
        self.all = CompactList[EpisodeSummary | None](EpisodeSummary | None, itertools.repeat(None, plan.episodes))
        """The first task's rollouts, then the second's, and so on."""

    def at(self, position: int) -> list[EpisodeSummary | None]:
        return self.all[position * self._size : (position + 1) * self._size]

    def rows(self, positions: Sequence[int]) -> Iterator[Sequence[EpisodeSummary | None]]:
        """`at` each of these ascending positions. All of them are read in one pass, which is far quicker."""
        if len(positions) == len(self):
            return zip(*[iter(self.all)] * self._size, strict=True)
        return map(self.at, positions)

    def __getitem__(self, key: str) -> list[EpisodeSummary | None]:
        if (position := self.positions.get(key)) is None:
            raise KeyError(key)
        return self.at(position)

    def __iter__(self) -> Iterator[str]:
        return (task.key for task in self._tasks)

    def __len__(self) -> int:
        return len(self._tasks)


class Spend:
    """Usage added over calls. A figure that no call reported stays None, which is not 0."""

    def __init__(self) -> None:
        self.calls = 0
        self.unmetered = 0
        """How many of the calls reported no completion tokens."""
        self.total = Usage()

    @classmethod
    def sum(cls, spends: Iterable["Spend"]) -> "Spend":
        whole, parts = cls(), list(spends)
        for part in parts:
            whole.add(part.total)
        whole.calls, whole.unmetered = sum(part.calls for part in parts), sum(part.unmetered for part in parts)
        return whole

    def add(self, usage: Usage, calls: int = 1) -> None:
        total = self.total
        self.calls += calls
        if usage.prompt_tokens is not None:
            total.prompt_tokens = (total.prompt_tokens or 0) + usage.prompt_tokens
        if usage.completion_tokens is not None:
            total.completion_tokens = (total.completion_tokens or 0) + usage.completion_tokens
        else:
            self.unmetered += calls
        if usage.reasoning_tokens is not None:
            total.reasoning_tokens = (total.reasoning_tokens or 0) + usage.reasoning_tokens
        if usage.cached_tokens is not None:
            total.cached_tokens = (total.cached_tokens or 0) + usage.cached_tokens
        if usage.cache_write_tokens is not None:
            total.cache_write_tokens = (total.cache_write_tokens or 0) + usage.cache_write_tokens
        if usage.cost is not None:
            total.cost = (total.cost or 0) + usage.cost
        if usage.estimated_cost is not None:
            total.estimated_cost = (total.estimated_cost or 0) + usage.estimated_cost

    @property
    def tokens(self) -> int:
        return (self.total.prompt_tokens or 0) + (self.total.completion_tokens or 0)


class SeatTally:
    def __init__(self) -> None:
        self.spend = Spend()
        self.latencies = array("f")
        self.lowered_caps = 0
        self.failures: Counter[str] = Counter()


class SourceTally:
    """The totals of one source, at one training step if the run is online."""

    def __init__(self, plan: SourcePlan, weights: str | None = None) -> None:
        self.plan = plan
        """Once `[until]` has stopped the source, it has only the tasks that the decision rests on."""
        self.whole_plan = plan
        self.decision: Decision | None = None
        self.weights = weights
        self.episodes = Episodes(plan)
        self.seats = {name: SeatTally() for name in plan.seats}
        self.scored = 0
        self.errors = 0
        self.mended = 0
        self.redrawn: set[tuple[str, int]] = set()
        """Episodes whose replies `--redo error` discarded."""
        self.recurring: set[tuple[str, int]] = set()
        """Errors that a replay of the same replies is likely to meet again."""
        self.touched = False
        """Some record belongs to this source and step, so there may be something to replay."""
        self.stale: set[tuple[str, int]] = set()
        """Episodes whose last outcome is for another version of their task."""
        self.last_error: str | None = None
        self.reward_sum = 0.0
        self.corpus: CorpusMetrics | None = None
        self.metric_sums: dict[str, tuple[float, int]] = {}
        self.seconds = 0.0
        self.last_seen = math.inf

    @property
    def is_cut_short(self) -> bool:
        return len(self.plan.tasks) < len(self.whole_plan.tasks)

    @property
    def owed(self) -> int:
        return self.plan.episodes - self.scored

    @property
    def running_mean(self) -> float | None:
        return self.reward_sum / self.scored if self.scored and self.plan.is_graded else None

    @property
    def corpus_metrics(self) -> dict[str, float] | None:
        """The recorded ones, if they are of just the episodes that are scored now."""
        return self.corpus.metrics if self.corpus and self.corpus.episodes == self.scored_digest() else None

    def scored_episodes(self) -> Iterator[tuple[PlannedTask, int, EpisodeSummary]]:
        for task in self.plan.tasks:
            for rollout, episode in enumerate(self.episodes[task.key]):
                if episode and episode.reward is not None:
                    yield task, rollout, episode

    def scored_digest(self) -> str:
        return digest([(task.digest, task.tags, rollout) for task, rollout, _ in self.scored_episodes()])

    def feed(self, offset: int, record: OfEpisode) -> bool:
        """Add a record to the totals, and return whether it counted: one that is outside the plan does not."""
        self.touched = True
        position = self.episodes.positions.get(record.task)
        if position is None or not 0 <= record.rollout < self.plan.group_size:
            return False
        at, before = record.at, self.last_seen
        self.last_seen = at
        if at > before:
            self.seconds += at - before
        if type(record) is Outcome:
            self._record_outcome(offset, record, position)
        elif type(record) is Turn:
            if (seat := self.seats.get(record.seat)) is None:
                return False
            seat.spend.add(record.usage)
            seat.latencies.append(record.seconds)
            if record.lowered_cap is not None:
                seat.lowered_caps += 1
        elif type(record) is Failure and (seat := self.seats.get(record.seat)):
            seat.failures[record.cause] += 1
            if record.usage:
                seat.spend.add(record.usage, calls=0)
        elif type(record) is Rejection and record.redo:
            self.redrawn.add((record.task, record.rollout))
        return True

    def apply(self, decision: Decision) -> None:
        """Forget the scores of the tasks that a decision leaves out. What their calls cost stays in the totals."""
        self.decision, keys = decision, set(decision.tasks or ())
        if not (tasks := [task for task in self.plan.tasks if task.key in keys]):
            return
        before, self.plan = self.episodes, replace(self.plan, tasks=tasks)
        self.episodes = Episodes(self.plan)
        self.scored, self.errors, self.reward_sum, self.metric_sums = 0, 0, 0.0, {}
        for index, episode in enumerate(episode for task in tasks for episode in before[task.key]):
            if episode:
                self.episodes.all[index] = episode
                self._count(episode, +1)
        for marked in (self.redrawn, self.recurring, self.stale):
            marked -= {episode for episode in marked if episode[0] not in keys}

    def _record_outcome(self, offset: int, outcome: Outcome, position: int) -> None:
        if outcome.weights != self.weights:
            return
        episodes, index = self.episodes.all, position * self.plan.group_size + outcome.rollout
        if (before := episodes[index]) is not None:
            self._count(before, -1)
            self.recurring.discard((outcome.task, outcome.rollout))
        if outcome.digest != self.plan.tasks[position].digest:
            episodes[index] = None
            self.stale.add((outcome.task, outcome.rollout))
            return
        if self.stale:
            self.stale.discard((outcome.task, outcome.rollout))
        error = outcome.error
        episode = episodes[index] = EpisodeSummary(
            offset,
            None if error else outcome.reward or 0.0,  # one that is not graded has no reward on record
            bool(outcome.passed),
            outcome.stop,
            outcome.unparsed,
            outcome.diverged,
            outcome.timing.seconds,
            outcome.metrics or None,
            outcome.seats or None,
            error.type if error else None,
            outcome.answer,
        )
        self._count(episode, +1)
        if error:
            self.last_error = f"{error.type}: {error.message}"
            has_recurred = error.seat is None and before is not None and before.error == error.type
            if outcome.turns and (error.type in _OF_TASKSET_CODE or has_recurred):
                self.recurring.add((outcome.task, outcome.rollout))
        elif before is not None and before.reward is None:
            self.mended += 1

    def _count(self, episode: EpisodeSummary, sign: int) -> None:
        if episode.reward is None:
            self.errors += sign
            return
        self.scored += sign
        self.corpus = None
        self.reward_sum += sign * episode.reward
        for name, value in episode.metrics.items() if episode.metrics else ():
            total, count = self.metric_sums.get(name, (0.0, 0))
            self.metric_sums[name] = total + sign * value, count + sign


class Tally:
    """The totals of a whole run."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.source_tallies: dict[tuple[str, int | None], SourceTally] = {}
        if not plan.online:
            self.source_tallies = {(name, None): SourceTally(source) for name, source in plan.sources.items()}
        self.attempts: list[Attempt] = []
        self.end: End | None = None
        """How the latest attempt ended, if it has."""
        self.epochs: dict[int, Epoch] = {}
        self.task_data = CompactMap()
        """By a task's digest, the offset of the record of its contents."""
        self.outages: dict[str, Outage] = {}
        """By endpoint, those that the latest attempt is still waiting out."""
        self.identity: dict[str, dict[str, Any]] = {}
        """The latest identity of every source that was ever in the run."""
        self._unplanned = Spend()
        self.answered: set[tuple[str, str]] = set()
        """Each source and seat that had a reply on record before the source had a score."""
        self.graded: set[str] = set()
        """The sources that have a score on record, in the plan or not."""
        self.updated: float | None = None

    @property
    def spend(self) -> Spend:
        """Every call that was paid for, in the plan or not."""
        planned = (seat.spend for source in self.source_tallies.values() for seat in source.seats.values())
        return Spend.sum([self._unplanned, *planned])

    @property
    def steps(self) -> list[int]:
        """The training steps that an online run has begun to evaluate."""
        return sorted({step for _, step in self.source_tallies if step is not None})

    @property
    def latest_step(self) -> int | None:
        return max(self.steps, default=None)

    @property
    def changes(self) -> list[str]:
        """What `--allow-changes` let through, over all attempts."""
        return [change for attempt in self.attempts for change in attempt.changes]

    def feed(self, offset: int, record: Record) -> None:
        """Add the record at `offset` in the stream. A kind that has no bearing on the totals is skipped."""
        self.updated = record.at
        if isinstance(record, OfEpisode):
            source = self.source_tallies.get((record.source, record.step))
            if not (source is not None and source.feed(offset, record)) and type(record) is Turn:
                self._unplanned.add(record.usage)
            if record.source not in self.graded:
                if type(record) is Turn:
                    self.answered.add((record.source, record.seat))
                elif type(record) is Outcome and record.error is None:
                    self.graded.add(record.source)
        elif type(record) is TaskData:
            self.task_data[record.digest] = offset
        elif type(record) is CorpusMetrics:
            if source := self.source_tallies.get((record.source, record.step)):
                source.corpus = record
        elif type(record) is Decision:
            if (source := self.source_tallies.get((record.source, record.step))) and source.plan.until == record.rule:
                source.apply(record)
        elif isinstance(record, Attempt):
            self.attempts.append(record)
            self.identity.update(record.identity)
            self.end = None
            self.outages.clear()
            for source in self.source_tallies.values():
                source.last_seen = math.inf
        elif isinstance(record, End):
            self.end = record
            self.outages.clear()
        elif isinstance(record, Outage):
            self.outages[record.endpoint] = record
            if record.ended:
                del self.outages[record.endpoint]
        elif isinstance(record, Epoch):
            self._record_epoch(record)

    def at_step(self, step: int | None) -> dict[str, SourceTally]:
        return {name: found for name in self.plan.sources if (found := self.source_tallies.get((name, step)))}

    def _record_epoch(self, epoch: Epoch) -> None:
        before = self.epochs.get(epoch.step)
        self.epochs[epoch.step] = epoch
        if before is not None and before.weights != epoch.weights:
            # The step was trained again: nothing measured on the lost weights may count.
            for name in self.at_step(epoch.step):
                seats = self.source_tallies.pop((name, epoch.step)).seats
                self._unplanned = Spend.sum([self._unplanned, *(seat.spend for seat in seats.values())])
        for name in epoch.sources:
            if name in self.plan.sources and (name, epoch.step) not in self.source_tallies:
                self.source_tallies[name, epoch.step] = SourceTally(self.plan.sources[name], epoch.weights)
