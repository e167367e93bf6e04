"""How to reach a model, and how to sample from it."""

import re
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, field_validator

from evalstream.config.base_model import Table


def _check_url(url: str) -> str:
    url = url.strip()
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("should be an http or https URL, such as http://localhost:8000/v1")
    path = re.sub(r"/chat/completions$|(?<=/v1)/(responses|messages|completions)$", "", parts.path.rstrip("/"))
    return parts._replace(path=path).geturl()


Url = Annotated[str, AfterValidator(_check_url)]
ProviderName = Literal[
    "openai", "anthropic", "google", "azure", "openrouter", "deepseek", "groq", "mistral", "together", "prime",
    "vllm", "sglang", "llamacpp", "ollama",
]  # fmt: skip


class Prices(Table):
    input: float = Field(ge=0)
    """Price of a million prompt tokens."""
    output: float = Field(ge=0)
    """Price of a million completion tokens."""
    cached_input: float | None = Field(default=None, ge=0)
    """Price of a million cached prompt tokens, if it is lower."""
    cache_write: float | None = Field(default=None, ge=0)
    """Price of a million prompt tokens that are written to the cache, if it is higher."""


class ClientConfig(Table):
    provider: ProviderName | None = None
    """Gives the address, key variable and API, unless those are set. `-m PROVIDER:MODEL` is short for it."""
    base_url: Url | Annotated[list[Url], Field(min_length=1)] | None = None
    """An OpenAI-compatible endpoint, or a list of replicas of one."""
    api: Literal["chat", "responses", "anthropic", "completions"] = "chat"
    """The API to speak: Chat Completions, OpenAI's Responses, Anthropic's Messages, or plain text completions."""
    api_key_var: str | None = None
    """The environment variable that holds this endpoint's key."""
    headers: dict[str, str] = {}
    """Extra HTTP headers."""
    headers_from_env: dict[str, str] = {}
    """Extra HTTP headers, each with the variable that holds its value."""
    timeout: float = Field(default=3600, gt=0)
    """Seconds for one try at a call; with `stream`, seconds without a new token."""
    max_retries: int = Field(default=8, ge=0)
    """Further tries after a call fails for a passing reason."""
    outage_timeout: float | None = Field(default=None, ge=0)
    """Seconds to wait for an endpoint that has worked and is now down. Default: 1800, or 0 if max_retries is set."""
    stream: bool = False
    """Ask for server-sent events, for gateways that cut idle connections."""
    requests_per_minute: float | None = Field(default=None, gt=0)
    """Space out the calls to this endpoint."""
    wait_for_ready_timeout: float | None = Field(default=None, ge=0)
    """Seconds to wait for the server to come up. Default: 3 if nothing listens, 1800 if it is loading."""
    skip_model_check: bool = False
    """Go ahead even if the endpoint does not list the model."""
    prices: Prices | None = None
    """For cost figures where the provider reports none."""

    @property
    def urls(self) -> list[str]:
        return [self.base_url] if isinstance(self.base_url, str) else self.base_url or []

    @property
    def outage_seconds(self) -> float:
        if self.outage_timeout is not None:
            return self.outage_timeout
        return 0.0 if "max_retries" in self.model_fields_set else 1800.0

    @property
    def names_endpoint(self) -> bool:
        return bool(self.base_url or self.provider)

    @field_validator("api_key_var")
    @classmethod
    def _is_a_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Za-z_]\w{0,63}", name):
            raise ValueError("should be the name of an environment variable, not the key itself")
        return name


class Sampling(Table):
    max_completion_tokens: int | None = Field(default=None, ge=1)
    """The most tokens in one reply."""
    temperature: float | None = Field(default=None, ge=0)
    """Like every sampling key, left to the server unless set."""
    top_p: float | None = Field(default=None, gt=0, le=1)
    top_k: int | None = None
    min_p: float | None = Field(default=None, ge=0, le=1)
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    seed: int | None = None
    """Each call gets its own seed, derived from this one."""
    stop: str | list[str] | None = None
    logprobs: bool | None = None
    """Ask for log-probabilities, and record them."""
    reasoning_effort: str | None = None
    extra_body: dict[str, Any] = {}
    """Further fields for the request's body."""

    @field_validator("extra_body")
    @classmethod
    def _leaves_ours_alone(cls, body: dict[str, Any]) -> dict[str, Any]:
        ours = {
            "model": "model",
            "messages": "the taskset",
            "tools": "the taskset",
            "stream": "client.stream",
            "n": "group_size",
            "seed": "sampling.seed",
            "max_tokens": "sampling.max_completion_tokens",
            "max_completion_tokens": "sampling.max_completion_tokens",
        }
        for key in body.keys() & ours.keys():
            raise ValueError(f"may not hold {key!r}, which is set by {ours[key]}")
        return body
