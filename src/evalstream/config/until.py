"""`[until]`: stop a source as soon as its answer is known."""

from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from evalstream.config.base_model import Table


class UntilConfig(Table):
    """With both `half_width` and `baseline`, whichever is met first stops the source."""

    half_width: float | None = Field(default=None, gt=0)
    """Stop a source once its 95% interval is this narrow on each side, such as 0.02."""
    baseline: Path | None = None
    """Stop a source once it is better or worse than in this finished run: RUN, RUN:SOURCE or RUN@STEP."""
    margin: float | None = Field(default=None, gt=0)
    """With baseline: also stop once the difference is known to be smaller than this, such as 0.01."""


Until = Annotated[UntilConfig | None, BeforeValidator(lambda table: None if table is False else table)]
"""TOML has no null, so `until = false` switches it off."""
