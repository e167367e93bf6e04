"""The episodes that one source owes, in the order in which to start them."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from evalstream.results.tally import EpisodeSummary, SourceTally
from evalstream.store.plan import PlannedTask
from evalstream.store.records import Outcome
from evalstream.wire.messages import Earlier, Verdict


class Job(NamedTuple):
    links: list[PlannedTask]
    rollout: int
    earlier: list[Earlier]

    @property
    def task(self) -> PlannedTask:
        return self.links[len(self.earlier)]


class Backlog:
    def __init__(
        self, source_tally: SourceTally, outcome_at: Callable[[int], Outcome], warmup: int | None = None
    ) -> None:
        self._source_tally = source_tally
        self._outcome_at = outcome_at
        self._next_links: deque[Job] = deque()
        if warmup is not None:
            self._jobs = self._warmups(warmup)
        else:
            self._jobs = self._owed() if source_tally.touched else self._all()

    def pop(self) -> Job | None:
        return self._next_links.popleft() if self._next_links else next(self._jobs, None)

    def finished(self, job: Job) -> None:
        """Queue the chain's next link. After an error, the later links stay owed and unstarted."""
        if len(job.links) > 1 and job.rollout >= 0 and self._scored(job.task, job.rollout):
            self._next_links.extend(filter(None, [self._first_owed(job)]))

    def _all(self) -> Iterator[Job]:
        rollouts = range(self._source_tally.plan.group_size)
        return (Job(links, rollout, []) for links in self._source_tally.plan.examples() for rollout in rollouts)

    def _owed(self) -> Iterator[Job]:
        # Earlier errors go last, so that a few hopeless tasks cannot use up an attempt before the rest is tried.
        failed = []
        for links in self._source_tally.plan.examples() if self._source_tally.owed else ():
            for rollout in range(self._source_tally.plan.group_size):
                if all(self._scored(link, rollout) for link in links):
                    continue
                if job := self._first_owed(Job(links, rollout, [])):
                    if self._source_tally.episodes[job.task.key][rollout] is None:
                        yield job
                    else:
                        failed.append(job)
        yield from failed

    def _warmups(self, count: int) -> Iterator[Job]:
        examples = self._source_tally.plan.examples()
        for index in range(count):
            lap, position = divmod(index, len(examples))
            yield Job(examples[position][:1], -1 - lap, [])

    def _first_owed(self, job: Job) -> Job | None:
        earlier = list(job.earlier)
        for link in job.links[len(earlier) :]:
            if (cell := self._scored(link, job.rollout)) is None:
                return Job(job.links, job.rollout, earlier)
            earlier.append(Earlier(link.key, link.digest, _verdict(self._outcome_at(cell.offset))))
        return None

    def _scored(self, task: PlannedTask, rollout: int) -> EpisodeSummary | None:
        cell = self._source_tally.episodes[task.key][rollout]
        return cell if cell is not None and cell.reward is not None else None


def _verdict(outcome: Outcome) -> Verdict:
    assert outcome.reward is not None
    return Verdict(
        outcome.reward,
        bool(outcome.passed),
        outcome.seats,
        outcome.metrics,
        outcome.answer,
        outcome.unparsed,
        bytes(outcome.info),
    )
