"""How many episodes are in flight."""

from typing import Self

from pydantic import Field, model_validator

from evalstream.config.base_model import Table

DEFAULT_INFLIGHT = 128


class Concurrency(Table):
    min_inflight: int | None = Field(default=None, ge=1)
    """Below max_inflight, each endpoint's cap starts here and adapts to its load. Default: max_inflight."""
    max_inflight: int | None = Field(default=None, ge=1)
    """The most episodes in flight, over all sources. Default: 128, or 16 on the embedded model."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.min_inflight and self.max_inflight and self.min_inflight > self.max_inflight:
            raise ValueError(f"min_inflight ({self.min_inflight}) is above max_inflight ({self.max_inflight})")
        return self

    def bounds(self, default: int = DEFAULT_INFLIGHT) -> tuple[int, int]:
        most = self.max_inflight or max(default, self.min_inflight or 0)
        return self.min_inflight or most, most
