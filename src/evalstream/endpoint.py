"""What `Episode.endpoint` hands to code that speaks OpenAI's or Anthropic's API."""

import os
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Endpoint:
    """One seat of one episode, on this host's loopback address."""

    base_url: str
    """It ends in /v1."""
    api_key: str = field(repr=False)
    """Random, and good only inside the `async with` block."""
    model: str
    """A name to put in requests: the seat's. Whatever a request names, the seat's model answers."""

    @property
    def environ(self) -> dict[str, str]:
        """The variables that point a subprocess's OpenAI client here, and not at a proxy."""
        return {
            "OPENAI_BASE_URL": self.base_url,
            "OPENAI_API_KEY": self.api_key,
            "OPENAI_MODEL": self.model,
            **_no_proxy(),
        }

    @property
    def anthropic_environ(self) -> dict[str, str]:
        """The same for an Anthropic client, which adds /v1 to the address itself."""
        return {
            "ANTHROPIC_BASE_URL": self.base_url.removesuffix("/v1"),
            "ANTHROPIC_API_KEY": self.api_key,
            "ANTHROPIC_MODEL": self.model,
            **_no_proxy(),
        }


def _no_proxy() -> dict[str, str]:
    direct = ",".join(filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1"]))
    return {"NO_PROXY": direct, "no_proxy": direct}
