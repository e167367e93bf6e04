"""The backlog of a source with `[until]`: it plays the rule's order until the rule is met, and records the decision."""

import logging
from collections.abc import Iterator

from evalstream.results.stopping import Example, Prefix, Rewards, StopRule, rewards_of
from evalstream.results.tally import SourceTally
from evalstream.store.records import Decision, now
from orchestrator.recording.recorder import Recorder
from orchestrator.recording.writer import StreamError
from orchestrator.scheduling.backlog import Backlog, OwedEpisode
from orchestrator.scheduling.stop import StopController, Stopped, StopReason

log = logging.getLogger("evalstream")


def is_undecided(tally: SourceTally) -> bool:
    """A rule that was never met gets another chance while there are errors to mend."""
    return tally.decision is None or (not tally.decision.met and tally.owed > 0)


class UntilBacklog(Backlog):
    def __init__(self, name: str, step: int | None, rule: StopRule, recorder: Recorder, stop: StopController) -> None:
        """Where the scores on record already decide, this records the decision at once."""
        super().__init__(recorder.tally.source_tallies[name, step], recorder.outcome_at)
        self._name, self._step = name, step
        self._recorder = recorder
        self._stop = stop
        self._prefix = Prefix(rule)
        self._in_flight = 0
        self._failed: set[tuple[str, int]] = set()
        """By its first link, each rollout that ended in an error just now. An earlier error is played again first."""
        self._is_recorded = False
        self._advance()

    def admit(self) -> None:
        """Check before a model call. Once the rule is met, the episodes still in flight make no further ones."""
        if self._prefix.is_final:
            raise Stopped
        self._stop.admit()

    def pop(self) -> OwedEpisode | None:
        owed = None if self._prefix.is_final else super().pop()
        self._in_flight += owed is not None
        return owed

    def queue_next_link(self, ended: OwedEpisode) -> bool:
        self._in_flight -= 1
        if self._stop.reason is None and not self._scored(ended.task, ended.rollout):
            self._failed.add((ended.links[0].key, ended.rollout))
        goes_on = super().queue_next_link(ended)
        self._advance()
        return goes_on

    def record_decision(self) -> None:
        """Write the decision, if there is one, and so narrow the tally to the prefix. Nothing may be in flight."""
        prefix = self._prefix
        if self._is_recorded or not prefix.is_final:
            return
        self._is_recorded = True
        keys = prefix.keys()
        tasks = keys if len(keys) < len(self._tally.whole_plan.tasks) else None
        reason = prefix.reason(has_run_out=tasks is None)
        decision = Decision(now(), self._name, self._step, prefix.rule.id, bool(prefix.met), reason, tasks)
        decision.test = prefix.test()
        try:
            self._recorder.append(decision)
        except StreamError as error:
            self._stop.request(StopReason("internal", str(error)), grace=0)
        log.info("%s: [until] decided on %d tasks: %s", self._name, len(keys), reason)

    def _advance(self) -> None:
        self._prefix.extend(self._ended)
        if not self._in_flight:  # only then, so that every call of this source is counted under it
            self.record_decision()

    def _ended(self, links: Example) -> list[Rewards] | None:
        rewards = [rewards_of(self._tally.episodes[link.key]) for link in links]
        for row in rewards:
            if any(reward is None and (links[0].key, at) not in self._failed for at, reward in enumerate(row)):
                return None
        return rewards

    def _owed(self) -> Iterator[OwedEpisode]:
        for links in self._prefix.rule.order[self._prefix.length :]:
            for rollout in range(self._tally.plan.group_size):
                if not all(self._scored(link, rollout) for link in links):
                    yield from filter(None, [self._first_owed(OwedEpisode(links, rollout, []))])
