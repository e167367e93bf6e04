"""Where a run reports to."""

from typing import Any, Literal

from pydantic import ConfigDict, Field, model_validator

from evalstream.config.base_model import Table


class FileMonitorConfig(Table):
    interval: float = Field(default=5, gt=0)
    """The least seconds between progress rows in metrics.jsonl, which --no-monitors.file switches off."""


class WandbMonitorConfig(Table):
    project: str | None = None
    """--monitors.wandb alone reports to Weights & Biases. Default: $WANDB_PROJECT, else evalstream."""
    entity: str | None = None
    name: str | None = None
    """Default: the run's name."""
    group: str | None = None
    tags: list[str] = []
    mode: Literal["online", "offline"] | None = None
    """Default: $WANDB_MODE, else online."""
    offline: bool = False
    """The same as mode = "offline"."""
    samples: int = Field(default=20, ge=0)
    """How many episodes of each source go into a table, with their prompts and replies."""


class PrimeMonitorConfig(Table):
    name: str | None = None
    """--monitors.prime alone uploads to the Prime Intellect platform. Default: the run's name."""
    team_id: str | None = None
    """Default: $PRIME_TEAM_ID, else the prime CLI's."""
    environments: list[str] = []
    """Hub names or owner/name slugs to file the evaluation under. Default: the sources' names."""
    description: str | None = None
    tags: list[str] = []


class MonitorOptions(Table):
    """Passed to the constructor of a monitor that another package provides."""

    model_config = ConfigDict(extra="allow")


class MonitorsConfig(Table):
    """Any other key names a monitor among the `evalstream.monitors` entry points."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, MonitorOptions | None] = Field(init=False)

    file: FileMonitorConfig | None = Field(default_factory=FileMonitorConfig)
    wandb: WandbMonitorConfig | None = None
    prime: PrimeMonitorConfig | None = None
    drain_timeout: float = Field(default=30, ge=0)
    """Seconds that monitors get to catch up once the run is over."""

    @property
    def others(self) -> dict[str, MonitorOptions]:
        return {name: options for name, options in self.__pydantic_extra__.items() if options is not None}

    @model_validator(mode="before")
    @classmethod
    def _switches(cls, table: Any) -> Any:
        """TOML has no null, so `file = false` and `wandb = true` switch a block."""
        if not isinstance(table, dict):
            return table
        return {name: {} if value is True else None if value is False else value for name, value in table.items()}
