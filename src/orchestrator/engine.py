"""The orchestrator as its callers see it: evaluate these sources, on these weights, and stop when told."""

import asyncio
import itertools
import math
from collections.abc import Collection, Sequence

from evalstream.config.eval import EvalConfig
from orchestrator.admission import Admission
from orchestrator.backlog import Backlog
from orchestrator.brake import GRACE_SECONDS, Brake
from orchestrator.dispatcher import Dispatcher
from orchestrator.ledger import Ledger
from orchestrator.source import Source
from orchestrator.stage import Stage


class Orchestrator:
    def __init__(
        self,
        config: EvalConfig,
        sources: Sequence[Source],
        ledger: Ledger,
        admission: Admission,
        attempt: int,
    ) -> None:
        self.admission = admission
        self.stopped: str | None = None
        """Why nothing more will be evaluated in this attempt."""
        self._config = config
        self._sources = sources
        self._ledger = ledger
        self._turn_ids = (f"{attempt}.{number}" for number in itertools.count(1))
        self._brake: Brake | None = None
        if (seconds := config.budget.max_seconds) is not None:
            reason = f"this attempt has run for budget.max_seconds ({seconds:g} s)"
            asyncio.get_running_loop().call_later(seconds, self.stop, reason, GRACE_SECONDS)

    async def evaluate(
        self, step: int | None = None, weights: str | None = None, only: Collection[str] | None = None
    ) -> str | None:
        """Play what is owed at this step. Returns why it stopped early, if it did. No call outlasts it."""
        if self.stopped is not None:
            return self.stopped
        config, ledger = self._config, self._ledger
        brake = self._brake = Brake(config.budget, ledger.tally)
        sheets = ledger.tally.at_step(step)
        stages = [
            Stage(
                source,
                step,
                weights,
                config.seed,
                ledger,
                brake,
                self._turn_ids,
                config.budget.max_cost is not None,
            )
            for source in self._sources
            if (only is None or source.name in only) and sheets[source.name].owed
        ]
        ledger.recall([stage.source.name for stage in stages], step)
        warmups = [len(range(index, config.warmup, len(stages))) for index in range(len(stages))]
        passes: list[Sequence[int | None]] = [warmups] if config.warmup else []
        for counts in [*passes, [None] * len(stages)]:
            work = [
                (stage, Backlog(sheets[stage.source.name], ledger.outcome_at, count))
                for stage, count in zip(stages, counts, strict=True)
            ]
            await Dispatcher(work, self.admission, brake).run()
        self._brake = None
        return brake.reason

    def interrupt(self, reason: str, grace: float = math.inf) -> None:
        """End the present `evaluate`, waiting at most `grace` seconds for the calls in flight."""
        if self._brake is not None:
            self._brake.pull(reason, grace)

    def stop(self, reason: str, grace: float = math.inf) -> None:
        """End the present `evaluate`, and refuse any later one."""
        self.stopped = self.stopped or reason
        self.interrupt(reason, grace)
