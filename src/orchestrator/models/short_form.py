"""Reads `model = "anthropic:MODEL"` as a provider and a model. No I/O."""

from collections.abc import Mapping

from evalstream.config.client import ClientConfig
from evalstream.config.eval import EvalConfig
from evalstream.config.seat import SeatConfig
from evalstream.errors import ConfigError
from orchestrator.models.provider_table import PROVIDERS


def expand_short_forms(config: EvalConfig, environ: Mapping[str, str]) -> None:
    """Move each provider's name from `model` to `client.provider`, in place, so that it is saved that way too."""
    has_address = bool(config.client.urls or environ.get("OPENAI_BASE_URL"))
    seats = [seat for source in config.source for seat in source.env.seats.values()]
    if not has_address or config.client.provider:
        _expand(config, has_server=any(seat.client.urls and not seat.model for seat in seats))
    for seat in seats:
        _expand(seat, has_server=has_address or bool(config.client.provider))


def provider_in(model: str | None, *, has_server: bool) -> str | None:
    """The provider that a model's name begins with.

    `has_server` says that the model could be served by an inherited endpoint, where `mistral:7b` is a model's name.
    """
    name, _, rest = (model or "").partition(":")
    return name if rest and name in PROVIDERS and not (has_server and PROVIDERS[name].names_a_model) else None


def _expand(table: EvalConfig | SeatConfig, *, has_server: bool) -> None:
    model, given = table.model or "", table.client.provider
    if table.client.urls:
        return
    if name := provider_in(model, has_server=has_server if given is None else not model.startswith(f"{given}:")):
        if given not in (None, name):
            raise ConfigError(f"the model {model!r} names the provider {name}, but client.provider is {given}")
        table.model = model.removeprefix(f"{name}:")
        table.client = table.client.under(ClientConfig.model_validate({"provider": name}))
