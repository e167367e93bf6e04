"""Gives a model to each seat that names none: the one that its endpoint lists, or the one that its run recorded."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

from evalstream.errors import ConfigError
from evalstream.store.folder import RunFolder
from evalstream.store.plan import Plan
from launcher.attempt.prepare import Prepared
from launcher.attempt.run_folder import named_folder, read_tally
from launcher.attempt.sources import Unavailable
from orchestrator.client.faults import Fault
from orchestrator.models.seats import Seat
from orchestrator.source import Source, plan_of


async def name_models(prepared: Prepared, *, check: bool = False) -> Prepared:
    """Return a copy in which every seat has a model. With `check`, the endpoints must also list those models.

    `--clean` asks for the check, so that a mistyped name does not cost the old run. Raises ConfigError or Unavailable.
    """
    config, models = prepared.config, prepared.models
    folder = named_folder(config) if config.resume and not config.online else None
    if folder and folder.is_run() and not await models.can_name(prepared.seats):
        # A source that owes nothing will make no call, so it does not wait for its server.
        tallies = read_tally(folder, plan_of(prepared.sources)).at_step(None)
        finished = [source for source in prepared.sources if not tallies[source.name].owed]
        prepared = with_models(prepared, recorded_models(folder, finished))
    try:
        prepared = with_models(prepared, await models.name(prepared.seats))
        if check:
            await models.check(prepared.seats)
    except Fault as fault:
        raise Unavailable(prepared.servers.redact(fault.message)) from None
    # Pinned in the saved config, so that a resume does not depend on what the environment then suggests.
    for source in prepared.sources:
        seat = source.primary
        if not (seat.is_oracle or seat.config.model or seat.config.client.names_endpoint):
            config.model = seat.model
            if not config.client.names_endpoint and seat.client.urls:
                config.client = config.client.model_copy(update={"base_url": seat.client.base_url})
    return prepared


def with_models(prepared: Prepared, models: Mapping[Seat, str]) -> Prepared:
    for seat, model in models.items():
        if (
            seat.config.client.names_endpoint
        ):  # pinned in the seat's own table, or a resume would give it the run's model
            seat.config.model = model
    return replace(prepared, sources=[source.with_models(models) for source in prepared.sources])


def recorded_models(folder: RunFolder, sources: Sequence[Source]) -> dict[Seat, str]:
    """The models in a run's plan, for the seats that name none."""
    models = {}
    with contextlib.suppress(ConfigError):  # without its plan, only the endpoints can say
        saved = Plan.load(folder.plan).sources
        for source in sources:
            for name, planned in saved[source.name].seats.items() if source.name in saved else ():
                if (seat := source.seats.get(name)) and not seat.model:
                    models[seat] = planned.model
    return models
