"""Works out each seat's model, client and sampling from the config. No I/O."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from evalstream.config.client import ClientConfig, Sampling
from evalstream.config.eval import EvalConfig, SourceConfig
from evalstream.config.seat import SeatConfig
from evalstream.errors import ConfigError, nearest
from evalstream.system.json_values import dumps
from evalstream.wire.messages import SeatRules
from orchestrator.client.uncarried import refuse_uncarried
from orchestrator.models.providers import LOCAL, choose_endpoint
from orchestrator.models.quirks import check_sampling
from orchestrator.models.short_form import provider_in

ORACLE = "oracle"
_OF_ONE_ENDPOINT = {
    "provider", "base_url", "api", "api_key_var", "headers", "headers_from_env", "prices", "requests_per_minute",
}  # fmt: skip


@dataclass(frozen=True, eq=False)
class Seat:
    """A role in one source's episodes, and the model that fills it. Seats are compared by identity."""

    name: str
    role: str
    model: str
    """Empty if the config names none; `Source.with_models` then makes a seat with the one that its endpoint lists."""
    client: ClientConfig
    sampling: Sampling
    config: SeatConfig
    system_prompt: str | None = None

    @property
    def is_embedded(self) -> bool:
        return not self.client.urls

    @property
    def is_oracle(self) -> bool:
        """Its harness plays the reference solutions, so it has no model."""
        return self.config.harness.id == ORACLE


def resolve_seats(
    config: EvalConfig, source: SourceConfig, declared: Mapping[str, str], environ: Mapping[str, str]
) -> dict[str, Seat]:
    for name in source.env.seats:
        if name not in declared:
            raise ConfigError(f"{source.env.taskset.id} has no seat {name!r}; {nearest(name, declared)}", f"env.{name}")
    return {name: _seat(config, source, name, role, environ) for name, role in declared.items()}


def _seat(config: EvalConfig, source: SourceConfig, name: str, role: str, environ: Mapping[str, str]) -> Seat:
    own = source.env.seats.get(name) or SeatConfig()
    if own.harness.id == ORACLE:
        return Seat(name, role, ORACLE, ClientConfig(), Sampling(), own)
    if role == "judge" and not own.model and not own.client.names_endpoint:
        raise ConfigError(
            "a judge needs a model of its own, and never defaults to the one under test", f"env.{name}.model"
        )
    keys = {"model", "client"}
    dropped = not_inherited(own.model_dump(include=keys), config.model_dump(include=keys))
    client = ClientConfig(**config.client.model_dump(exclude_unset=True, exclude=dropped)).under(own.client)
    model, client = choose_endpoint(own.model or (None if role == "judge" else config.model), client, environ)
    inherited = Sampling() if role == "judge" else config.sampling.under(source.sampling)
    sampling = inherited.under(own.sampling)
    refuse_uncarried(client.api, sampling, name)
    check_sampling(model, client, sampling)
    prompts = [own.system_prompt, *([source.system_prompt, config.system_prompt] if role == "policy" else [])]
    system_prompt = next((prompt for prompt in prompts if prompt is not None), None)
    return Seat(name, role, model, client, sampling, own, system_prompt or None)


def not_inherited(own: Mapping[str, Any], run: Mapping[str, Any]) -> set[str]:
    """The keys of the run's `client` that a seat or variant does not take. Each table may have `model` and `client`."""
    model = str(own.get("model") or "")
    names_provider = provider_in(model, has_server=_names_endpoint(run))
    if _names_endpoint(own) or names_provider or model.startswith(LOCAL):
        return set(_OF_ONE_ENDPOINT)
    return {"prices"} if model and model != run.get("model") else set()


def _names_endpoint(table: Mapping[str, Any]) -> bool:
    client = table.get("client")
    return isinstance(client, Mapping) and bool(client.get("base_url") or client.get("provider"))


def encode_rules(seats: Mapping[str, Seat]) -> bytes:
    return dumps(
        {
            name: SeatRules(
                seat.role,
                seat.config.harness.given(),
                seat.config.runtime.model_dump(exclude_defaults=True),
                seat.config.timeout.model_dump(exclude_none=True),
                system_prompt=seat.system_prompt,
            )
            for name, seat in seats.items()
        }
    )
