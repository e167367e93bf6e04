"""What a seat works with: its harness and its runtime."""

from typing import Any

from pydantic import ConfigDict

from evalstream.config.table import Table


class HarnessConfig(Table):
    model_config = ConfigDict(extra="allow")

    id: str = "null"
    """The harness, which adds its own tools and instructions to the seat's chats."""


class RuntimeConfig(Table):
    type: str = "auto"
    """Where model-written code runs."""

    def identity(self) -> dict[str, Any]:
        """The keys that bear on a score, and so may not change on a resume. Unset ones are left out."""
        return {}
