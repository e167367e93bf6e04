"""The orchestrator as its callers see it: evaluate these sources, on these weights, and stop when told."""

import asyncio
import itertools
import math
from collections.abc import Collection, Sequence

from evalstream.config.eval import EvalConfig
from orchestrator.episodes.context import SourceContext
from orchestrator.recording.recorder import Recorder
from orchestrator.scheduling.admission import Admission
from orchestrator.scheduling.backlog import Backlog
from orchestrator.scheduling.dispatcher import Dispatcher
from orchestrator.scheduling.stop import GRACE_SECONDS, StopController
from orchestrator.source import Source


class Orchestrator:
    def __init__(
        self,
        config: EvalConfig,
        sources: Sequence[Source],
        recorder: Recorder,
        admission: Admission,
        attempt: int,
    ) -> None:
        self.admission = admission
        self.stopped: str | None = None
        """Why nothing more will be evaluated in this attempt."""
        self._config = config
        self._sources = sources
        self._recorder = recorder
        self._turn_ids = (f"{attempt}.{number}" for number in itertools.count(1))
        self._stop_controller: StopController | None = None
        if (seconds := config.budget.max_seconds) is not None:
            reason = f"this attempt has run for budget.max_seconds ({seconds:g} s)"
            asyncio.get_running_loop().call_later(seconds, self.stop, reason, GRACE_SECONDS)

    async def evaluate(
        self, step: int | None = None, weights: str | None = None, only: Collection[str] | None = None
    ) -> str | None:
        """Play what is owed at this step. Returns why it stopped early, if it did. No call outlasts it."""
        if self.stopped is not None:
            return self.stopped
        config, recorder = self._config, self._recorder
        stop_controller = self._stop_controller = StopController(config.budget, recorder.tally)
        source_tallies = recorder.tally.at_step(step)
        contexts = [
            SourceContext(
                source,
                step,
                weights,
                config.seed,
                recorder,
                stop_controller,
                self._turn_ids,
                config.budget.max_cost is not None,
            )
            for source in self._sources
            if (only is None or source.name in only) and source_tallies[source.name].owed
        ]
        recorder.index_owed([context.source.name for context in contexts], step)
        warmups = [len(range(index, config.warmup, len(contexts))) for index in range(len(contexts))]
        passes: list[Sequence[int | None]] = [warmups] if config.warmup else []
        for counts in [*passes, [None] * len(contexts)]:
            work = [
                (context, Backlog(source_tallies[context.source.name], recorder.outcome_at, count))
                for context, count in zip(contexts, counts, strict=True)
            ]
            await Dispatcher(work, self.admission, stop_controller).run()
        self._stop_controller = None
        return stop_controller.reason

    def interrupt(self, reason: str, grace: float = math.inf) -> None:
        """End the present `evaluate`, waiting at most `grace` seconds for the calls in flight."""
        if self._stop_controller is not None:
            self._stop_controller.request_stop(reason, grace)

    def stop(self, reason: str, grace: float = math.inf) -> None:
        """End the present `evaluate`, and refuse any later one."""
        self.stopped = self.stopped or reason
        self.interrupt(reason, grace)
