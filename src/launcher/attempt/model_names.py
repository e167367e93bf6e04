"""Gives each seat that names no model one: the one that its endpoint lists, or the one that its run has on record."""

import contextlib
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from evalstream.config.eval import EvalConfig
from evalstream.errors import ConfigError
from evalstream.store.folder import RunFolder
from evalstream.store.plan import Plan
from launcher.attempt.run_folder import named_folder, read_tally
from launcher.attempt.sources import Unavailable
from orchestrator.client.faults import Fault
from orchestrator.client.secrets import Redactor
from orchestrator.source import Source, plan_of

if TYPE_CHECKING:
    from orchestrator.models.discovery import Models


def open_models(stack: AsyncExitStack, redact: Redactor, environment: Mapping[str, str]) -> "Models":
    """Call this once the env-servers are starting, so that the slow import of the HTTP client overlaps with them."""
    from orchestrator.models.discovery import Models

    def serve_embedded(model: str, log_path: Path) -> AbstractAsyncContextManager[str]:
        from launcher.inference import embedded

        return embedded.serve_embedded(model, log_path, environment)

    return Models(stack, redact, serve_embedded)


async def name_models(
    config: EvalConfig, sources: Sequence[Source], models: "Models", redact: Redactor, *, check: bool = False
) -> None:
    seats = [seat for source in sources for seat in source.seats.values()]
    folder = named_folder(config) if config.resume and not config.online else None
    if folder and folder.is_run() and not await models.can_name(seats):
        # A source that owes nothing will make no call, so it does not wait for its server.
        source_tallies = read_tally(folder, plan_of(sources)).at_step(None)
        recall_models(folder, [source for source in sources if not source_tallies[source.name].owed])
    try:
        await models.name(seats)
        if check:
            await models.check(seats)
    except Fault as fault:
        raise Unavailable(redact(fault.message)) from None
    # Pinned in the saved config, so that a resume does not depend on what the environment then suggests.
    for source in sources:
        seat = source.primary
        if not (seat.is_oracle or seat.config.model or seat.config.client.urls):
            config.model = seat.model
            if not config.client.urls and seat.client.urls:
                config.client = config.client.model_copy(update={"base_url": seat.client.base_url})


def recall_models(folder: RunFolder, sources: Sequence[Source]) -> None:
    with contextlib.suppress(ConfigError):  # without its plan, only the endpoints can say
        saved = Plan.load(folder.plan).sources
        for source in sources:
            for name, planned in saved[source.name].seats.items() if source.name in saved else ():
                if (seat := source.seats.get(name)) and not seat.model:
                    seat.model = planned.model
                    if seat.config.client.urls:
                        seat.config.model = seat.model
