"""Reads `model = "anthropic:MODEL"` as a provider and a model. No I/O."""

from orchestrator.models.provider_table import PROVIDERS


def provider_in(model: str | None, *, has_server: bool) -> str | None:
    """The provider that a model's name begins with.

    `has_server` says that the model could be served by an inherited endpoint, where `mistral:7b` is a model's name.
    """
    name, _, rest = (model or "").partition(":")
    return name if rest and name in PROVIDERS and not (has_server and PROVIDERS[name].names_a_model) else None
