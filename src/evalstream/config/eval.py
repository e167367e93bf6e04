"""The config of an eval."""

from pathlib import Path, PurePath
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from evalstream.config.base_model import Table
from evalstream.config.client import ClientConfig, Sampling
from evalstream.config.concurrency import Concurrency
from evalstream.config.monitors import MonitorsConfig
from evalstream.config.seat import SeatConfig
from evalstream.config.select import SelectConfig
from evalstream.config.serve import ServeConfig
from evalstream.config.until import Until, UntilConfig
from evalstream.system.files import safe_name


def _check_count(count: int) -> int:
    if count == 0 or count < -1:
        raise ValueError(f"should be at least 1, or -1 for all, not {count}")
    return count


Count = Annotated[int, Field(lt=2**63), AfterValidator(_check_count)]
GroupSize = Annotated[int, Field(ge=1, le=100_000)]


class TasksetConfig(Table):
    """The keys other than `id` are the taskset's own options."""

    model_config = ConfigDict(extra="allow")

    id: str = Field(min_length=1)
    """A built-in or installed taskset, file.py, file.py:Class or package.module:Class."""


class EnvConfig(Table):
    """The keys other than `taskset` are seats."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, SeatConfig] = Field(init=False)

    taskset: TasksetConfig

    @property
    def seats(self) -> dict[str, SeatConfig]:
        return self.__pydantic_extra__


def default_name(taskset_id: str) -> str:
    last = taskset_id.rpartition(":")[2]
    return PurePath(last).stem if last.endswith(".py") else last


def _check_one_count(table: "SourceConfig | EvalConfig") -> None:
    if table.select.limit and table.num_examples and "num_examples" in table.model_fields_set:
        raise ValueError("num_examples and select.limit both say how many tasks; keep one of them")


class SourceConfig(Table):
    name: str = ""
    """Unique in the run. Default: the taskset's id."""
    group: str | None = Field(default=None, min_length=1)
    """`table` averages the sources that share a group."""
    env: EnvConfig
    num_examples: Count | None = None
    group_size: GroupSize | None = None
    shuffle: bool | None = None
    select: SelectConfig = Field(default_factory=SelectConfig)
    until: Until = None
    sampling: Sampling = Field(default_factory=Sampling)
    system_prompt: str | None = None
    max_inflight: int | None = Field(default=None, ge=1)
    """The most episodes of this source in flight."""
    serve: ServeConfig = Field(default_factory=ServeConfig)

    @model_validator(mode="after")
    def _named(self) -> Self:
        _check_one_count(self)
        if not self.name:
            self.name = default_name(self.env.taskset.id)
        return self


class RunConfig(Table):
    name: str | None = Field(default=None, min_length=1)
    """The run's folder under output_dir. Default: <sources>--<model>--<8 hex>."""


class Budget(Table):
    max_tokens: int | None = Field(default=None, ge=1)
    """Stop, resumably, once the run's calls have used this many tokens over all attempts."""
    max_cost: float | None = Field(default=None, gt=0)
    """The same for cost, from client.prices or as the provider reports it."""
    max_seconds: float | None = Field(default=None, gt=0)
    """Stop, resumably, once this attempt has run for so long."""


class LogConfig(Table):
    level: Literal["debug", "info", "warning", "error"] = "info"
    """The least that goes into eval.log."""
    interval: float = Field(default=10, gt=0)
    """Seconds between progress lines, where stderr is no terminal."""


class EvalConfig(Table):
    online: ClassVar[bool] = False

    model: str | None = Field(default=None, min_length=1)
    """The model's name at its endpoint, PROVIDER:MODEL, or local/<hub id or folder> to run it here on the CPU."""
    system_prompt: str | None = None
    """Goes before the taskset's own system prompt, in every request of a policy seat."""
    num_examples: Count = -1
    """How many tasks, or chains, of each source; -1 for all."""
    group_size: GroupSize = 1
    """Rollouts of each task."""
    shuffle: bool = False
    """Choose the examples by a hash of seed and key, not from the top."""
    seed: int = Field(default=0, ge=-(2**63), lt=2**64)
    """Seeds `shuffle` and each episode's rng."""
    warmup: int = Field(default=0, ge=0)
    """Episodes that run first, and stay out of the results and timings."""
    max_error_rate: float = Field(default=0, ge=0, le=1)
    """The share of a source's episodes that may be errors with exit status 0."""
    output_dir: Path = Path("outputs")
    """Where run folders go."""
    select: SelectConfig = Field(default_factory=SelectConfig)
    until: Until = None
    run: RunConfig = Field(default_factory=RunConfig)
    client: ClientConfig = Field(default_factory=ClientConfig)
    sampling: Sampling = Field(default_factory=Sampling)
    concurrency: Concurrency = Field(default_factory=Concurrency)
    budget: Budget = Field(default_factory=Budget)
    monitors: MonitorsConfig = Field(default_factory=MonitorsConfig)
    log: LogConfig = Field(default_factory=LogConfig)
    source: list[SourceConfig] = Field(min_length=1)

    resume: bool | Path = False
    """Continue the run at this path, or the one with run.name, or the newest like it that owes episodes."""
    allow_changes: bool = False
    """Resume although the model, sampling, limits or taskset differ. The run records it."""
    redo: Literal["error"] | None = None
    """With resume: draw new replies for errors that recur on replay. Their count is shown beside the score."""
    clean: bool = False
    """Delete the run with this run.name, and start again."""
    dry_run: bool = False
    """Check the config, load the tasks, and show the plan and a first prompt. Calls no model."""
    dashboard: bool = True
    """On a terminal, start or reuse the dashboard and print its link."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        _check_one_count(self)
        seen: dict[str, str] = {}
        for source in self.source:
            # Each name becomes a file name, on file systems that ignore case too.
            if (folded := safe_name(source.name).lower()) in seen:
                raise ValueError(f"two sources are named {seen[folded]!r}; give each its own `name`")
            seen[folded] = source.name
        if self.redo and not self.resume:
            raise ValueError("--redo draws the errors of an earlier run again, so it needs --resume")
        if self.clean and self.resume:
            raise ValueError("--clean deletes what --resume would continue; choose one")
        return self

    def of(self, source: SourceConfig, key: Literal["num_examples", "group_size", "shuffle"]) -> Any:
        """A source's own value, or else the run's."""
        own = getattr(source, key)
        return getattr(self, key) if own is None else own

    def until_of(self, source: SourceConfig) -> UntilConfig | None:
        """A source's own keys over the run's. None if it has `until = false`, or no key is set."""
        if source.until is None and "until" in source.model_fields_set:
            return None
        until = (self.until or UntilConfig()).under(source.until or UntilConfig())
        return until if until.model_dump(exclude_none=True) else None


LAUNCH_KEYS = {"resume", "allow_changes", "redo", "clean", "dry_run", "dashboard"}
"""These steer one launch, and are not saved with the run."""
