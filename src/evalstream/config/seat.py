"""One seat of an environment, such as `env.agent` or `env.judge`."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from evalstream.config.agent import HarnessConfig, RuntimeConfig
from evalstream.config.base_model import Table
from evalstream.config.client import ClientConfig, Sampling


class Timeouts(Table):
    setup: float | None = Field(default=None, gt=0)
    """Seconds for the set-up phase. Default: the task's own, else 1800."""
    rollout: float | None = Field(default=None, gt=0)
    """Seconds of play, without queueing, back-off or failed calls. Default: the task's own, else 86400."""
    scoring: float | None = Field(default=None, gt=0)
    """Seconds for the scoring phase. Default: the task's own, else 1800."""


def _check_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    return pattern


class RetryRule(Table):
    """It matches an error that fits every key which it sets."""

    type: str | None = None
    """The error's type."""
    status_code: list[Annotated[int, Field(ge=100, le=599)] | Literal["1xx", "2xx", "3xx", "4xx", "5xx"]] | None = None
    """HTTP statuses of the call that failed, such as [429, "5xx"]."""
    message: Annotated[str, AfterValidator(_check_pattern)] | None = None
    """A regular expression that is found in its message."""
    max_retries: int = Field(ge=0)
    """Times to replay an episode for such errors. 0 rules them out."""


class Retries(Table):
    max_retries: int = Field(default=0, ge=0)
    """Times to replay an episode that ended in an error, within one attempt."""
    include: list[str] = []
    """The error types to retry, such as ProviderError. Default: all."""
    rules: list[RetryRule] = []
    """The first rule that matches an error decides, in place of max_retries and include."""


class SeatConfig(Table):
    model: str | None = Field(default=None, min_length=1)
    """This seat's model. A judge must name one; other seats default to the run's."""
    client: ClientConfig = Field(default_factory=ClientConfig)
    """Overrides `client`. With its own provider or base_url, a seat inherits no address, API, key or header."""
    sampling: Sampling = Field(default_factory=Sampling)
    """Overrides `sampling`, which a judge does not inherit."""
    system_prompt: str | None = None
    """Overrides `system_prompt`, which only policy seats inherit."""
    harness: HarnessConfig = Field(default_factory=HarnessConfig)
    runtime: RuntimeConfig = Field(default_factory=RuntimeConfig)
    max_turns: int | None = Field(default=None, ge=1)
    """The most model calls in one episode."""
    max_total_tokens: int | None = Field(default=None, ge=1)
    """No further call is made once an episode's calls have used this many prompt and completion tokens."""
    on_filter: Literal["error", "score"] = "error"
    """When a provider's content filter blocks a call: the error ContentFiltered, or stop with `filtered` and score."""
    timeout: Timeouts = Field(default_factory=Timeouts)
    retries: Retries = Field(default_factory=Retries)
