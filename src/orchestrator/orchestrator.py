"""The orchestrator as its callers see it: evaluate these sources, on these weights, and stop when told."""

import asyncio
import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence

from evalstream.config.eval import EvalConfig
from evalstream.results.stopping import StopRule
from evalstream.results.tally import Spend
from orchestrator.client.model import ModelClient
from orchestrator.episodes.context import SourceContext
from orchestrator.episodes.corpus import record_corpus_metrics
from orchestrator.models.seats import Seat
from orchestrator.recording.recorder import Recorder
from orchestrator.scheduling.admission import Admission
from orchestrator.scheduling.backlog import Backlog
from orchestrator.scheduling.dispatcher import Dispatcher
from orchestrator.scheduling.stop import GRACE_SECONDS, StopController, StopReason
from orchestrator.scheduling.until import UntilBacklog, is_undecided
from orchestrator.source import Source


class Orchestrator:
    def __init__(
        self,
        config: EvalConfig,
        sources: Sequence[Source],
        clients: Mapping[Seat, ModelClient],
        recorder: Recorder,
        admission: Admission,
        attempt: int,
        stop_rules: Mapping[str, StopRule],
    ) -> None:
        """A seat that is not in `clients` can only replay."""
        self.admission = admission
        self.stopped: StopReason | None = None
        """Why nothing more will be evaluated in this attempt."""
        self.shared_spend: Callable[[], Spend] | None = None
        """Set it before `evaluate` if other runs count against the budget too."""
        self._config = config
        self._sources = sources
        self._stop_rules = stop_rules
        self._clients = clients
        self._recorder = recorder
        self._turn_ids = (f"{attempt}.{number}" for number in itertools.count(1))
        self._stop: StopController | None = None
        if (seconds := config.budget.max_seconds) is not None:
            reason = StopReason("budget", f"this attempt has run for budget.max_seconds ({seconds:g} s)")
            asyncio.get_running_loop().call_later(seconds, self.stop, reason, GRACE_SECONDS)

    async def evaluate(
        self,
        step: int | None = None,
        weights: str | None = None,
        only: Collection[str] | None = None,
        clients: Mapping[Seat, ModelClient] | None = None,
    ) -> StopReason | None:
        """Play what is owed, and return why it stopped early, if it did. No model call outlasts it.

        An online eval gives the checkpoint's step and weights, the sources that are due, and the policy's clients.
        """
        if self.stopped is not None:
            return self.stopped
        config, recorder, clients = self._config, self._recorder, {**self._clients, **(clients or {})}
        for client in clients.values():
            client.endpoint.record_outage = recorder.append
        stop = self._stop = StopController(config.budget, recorder.tally, self.shared_spend)
        tallies, needs_cost = recorder.tally.at_step(step), config.budget.max_cost is not None
        redo = config.redo == "error"
        deciding = {
            name: UntilBacklog(name, step, rule, recorder, stop)
            for name, rule in self._stop_rules.items()
            if (only is None or name in only) and is_undecided(tallies[name])
        }
        contexts = [
            SourceContext(source, step, weights, config.seed, clients, recorder, stop, self._turn_ids, needs_cost, redo)
            for source in self._sources
            if (only is None or source.name in only) and tallies[source.name].owed
        ]
        recorder.index_owed([context.source.name for context in contexts], step)
        warmups = [len(range(index, config.warmup, len(contexts))) for index in range(len(contexts))]
        passes: list[Sequence[int | None]] = [warmups] if config.warmup else []
        for counts in [*passes, [None] * len(contexts)]:
            work = []
            for context, count in zip(contexts, counts, strict=True):
                backlog = Backlog(tallies[context.source.name], recorder.outcome_at, count)
                if count is None and (until := deciding.get(context.source.name)):
                    backlog, context.admit = until, until.admit
                work.append((context, backlog))
            await Dispatcher(work, self.admission, stop).run()
        for until in deciding.values():
            until.record_decision()  # if the run was stopped while its last episodes were in flight
        if stop.deadline == math.inf and self.stopped is None:  # nothing is hurrying the attempt to its end
            self._stop = StopController(config.budget, recorder.tally)
            for source in self._sources:
                if (only is None or source.name in only) and source.description.has_corpus_metrics:
                    await record_corpus_metrics(source, step, recorder, self._stop)
        self._stop = None
        return stop.reason

    def interrupt(self, reason: StopReason, grace: float = math.inf) -> None:
        """End the present `evaluate`, waiting at most `grace` seconds for the calls in flight."""
        if self._stop is not None:
            self._stop.request(reason, grace)

    def stop(self, reason: StopReason, grace: float = math.inf) -> None:
        """End the present `evaluate`, and refuse any later one."""
        self.stopped = self.stopped or reason
        self.interrupt(reason, grace)
