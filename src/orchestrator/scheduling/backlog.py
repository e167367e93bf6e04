"""The episodes that one source owes, in the order in which to start them."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from evalstream.results.tally import EpisodeSummary, SourceTally
from evalstream.store.plan import PlannedTask
from evalstream.store.records import Outcome
from evalstream.wire.messages import Earlier, Verdict


class OwedEpisode(NamedTuple):
    links: list[PlannedTask]
    """The chain that its task belongs to. An ordinary task is a chain of one."""
    rollout: int
    """Negative for a warm-up."""
    earlier: list[Earlier]
    """The results of the links before it."""

    @property
    def task(self) -> PlannedTask:
        return self.links[len(self.earlier)]


class Backlog:
    def __init__(self, tally: SourceTally, outcome_at: Callable[[int], Outcome], warmup: int | None = None) -> None:
        """With `warmup`, it holds that many unscored episodes in place of those that are owed."""
        self._tally = tally
        self._outcome_at = outcome_at
        self._next_links: deque[OwedEpisode] = deque()
        self._episodes = self._owed() if warmup is None else self._warmups(warmup)

    def pop(self) -> OwedEpisode | None:
        return self._next_links.popleft() if self._next_links else next(self._episodes, None)

    def queue_next_link(self, ended: OwedEpisode) -> bool:
        """Return whether a chain goes on. After an error, its later links stay owed and unstarted."""
        if len(ended.links) > 1 and ended.rollout >= 0 and self._scored(ended.task, ended.rollout):
            self._next_links.extend(filter(None, [self._first_owed(ended)]))
        return bool(self._next_links)

    def _owed(self) -> Iterator[OwedEpisode]:
        # Earlier errors go last, so that a few hopeless tasks cannot use up an attempt before the rest is tried.
        failed, tally = [], self._tally
        is_new = not (tally.scored or tally.errors)
        for links in tally.plan.examples() if tally.owed else ():
            for rollout in range(tally.plan.group_size):
                if is_new:
                    yield OwedEpisode(links, rollout, [])
                elif all(self._scored(link, rollout) for link in links):
                    continue
                elif owed := self._first_owed(OwedEpisode(links, rollout, [])):
                    if not tally.errors or tally.episodes[owed.task.key][rollout] is None:
                        yield owed
                    else:
                        failed.append(owed)
        yield from failed

    def _warmups(self, count: int) -> Iterator[OwedEpisode]:
        examples = list(itertools.islice(self._tally.plan.examples(), count))
        for index in range(count):
            lap, position = divmod(index, len(examples))
            yield OwedEpisode(examples[position][:1], -1 - lap, [])

    def _first_owed(self, start: OwedEpisode) -> OwedEpisode | None:
        earlier = list(start.earlier)
        for link in start.links[len(earlier) :]:
            if (scored := self._scored(link, start.rollout)) is None:
                return OwedEpisode(start.links, start.rollout, earlier)
            earlier.append(Earlier(link.key, link.digest, _verdict(self._outcome_at(scored.offset))))
        return None

    def _scored(self, task: PlannedTask, rollout: int) -> EpisodeSummary | None:
        episode = self._tally.episodes[task.key][rollout]
        return episode if episode is not None and episode.reward is not None else None


def _verdict(outcome: Outcome) -> Verdict:
    return Verdict(
        outcome.reward or 0.0,
        bool(outcome.passed),
        outcome.seats,
        outcome.metrics,
        outcome.answer,
        outcome.unparsed,
        bytes(outcome.info),
        outcome.gold,
        outcome.reason,
    )
