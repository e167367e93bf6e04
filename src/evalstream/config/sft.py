"""The config of a fine-tuning run and its online evals."""

import shlex
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from evalstream.config.base_model import Table
from evalstream.config.eval import Count, EvalConfig, SourceConfig

Route = Literal["sglang", "vllm", "prime-rl", "lora", "model-path"]

PORT = "{port}"
BUILT_IN_KEYS = ("data", "max_steps", "learning_rate", "batch_size", "args")
"""The keys of [trainer] that a `command` has no use for."""

_SET_ELSEWHERE = {
    "output_dir": "the run folder",
    "resume_from_checkpoint": "--resume",
    "chat_template_path": "the model's own tokenizer",
    "max_steps": "trainer.max_steps",
    "learning_rate": "trainer.learning_rate",
    "per_device_train_batch_size": "trainer.batch_size",
}


def words(command: Any) -> Any:
    """A command as a list of strings, whether it was given as a list or as one line of shell."""
    if isinstance(command, list):
        return [str(word) if type(word) in (int, float) else word for word in command]
    return shlex.split(command) if isinstance(command, str) else command


def _check_command(command: list[str] | str) -> list[str]:
    if not command or not command[0] or any("\0" in word for word in command):
        raise ValueError('should name a program and its arguments, such as ["python", "train.py"]')
    return list(command)


# Text is allowed so that a flag's value stays text; it is always a list once it has been read.
Command = Annotated[list[str] | str, BeforeValidator(words), AfterValidator(_check_command)]


class TrainerConfig(Table):
    data: Path | None = None
    """Chats to learn from: JSONL with `messages`, as `evalstream export --format chat` writes."""
    max_steps: int | None = Field(default=None, ge=1)
    """Optimiser steps. Default: one pass over the data."""
    learning_rate: float = Field(default=2e-5, gt=0)
    """The peak learning rate."""
    batch_size: int = Field(default=8, ge=1)
    """Examples in one step, on each device."""
    args: dict[str, Any] = {}
    """Further fields of TRL's SFTConfig."""
    command: Command | None = None
    """Run this trainer instead. It publishes step_<N>/STABLE under $EVALSTREAM_CHECKPOINTS."""
    cwd: Path | None = None
    """Where the command runs. Default: beside the config file that gives it."""
    keep_checkpoints: Count = 2
    """How many of the newest checkpoints stay once they are evaluated; -1 for all."""

    @model_validator(mode="after")
    def _one_trainer(self) -> Self:
        if self.command is None and self.data is None:
            raise ValueError("give `data` to fine-tune with TRL, or `command` to run a trainer of your own")
        for key in BUILT_IN_KEYS if self.command else ():
            if key in self.model_fields_set and getattr(self, key):
                raise ValueError(f"`{key}` is for the built-in trainer, and `command` would never see it")
        for key in self.args.keys() & _SET_ELSEWHERE.keys():
            raise ValueError(f"`args` may not hold {key!r}, which is set by {_SET_ELSEWHERE[key]}")
        return self


class InferenceConfig(Table):
    command: Command | None = None
    """Start this server, at eval.client.base_url or on the free port that replaces {port}."""
    cwd: Path | None = None
    """Where the command runs. Default: beside the config file that gives it."""
    reload: Route = "sglang"
    """How a checkpoint gets into the server. The embedded one speaks sglang."""
    timeout: float = Field(default=1800, gt=0)
    """Seconds for a server of ours to start, and for one reload."""
    reconnect_timeout: float = Field(default=300, gt=0)
    """Seconds to wait for a server that is not ours to come back."""


class OnlineSource(SourceConfig):
    interval: int | None = Field(default=None, ge=1)
    """Overrides eval.interval."""


class OnlineEvalConfig(EvalConfig):
    online: ClassVar[bool] = True

    source: list[OnlineSource] = Field(min_length=1)  # type: ignore[assignment]
    interval: int = Field(default=100, ge=1)
    """Evaluate the first checkpoint at or after each multiple of this many steps."""
    skip_first_step: bool = False
    """Do not evaluate step 0, the weights that training starts from."""
    cancel_on_new_checkpoint: bool = False
    """Drop an epoch once a later one is due, instead of queueing."""

    @property
    def intervals(self) -> dict[str, int]:
        return {source.name: source.interval or self.interval for source in self.source}


class SftConfig(Table):
    model: str | None = Field(default=None, min_length=1)
    """The weights that training starts from: a hub id or a folder."""
    trainer: TrainerConfig
    inference: InferenceConfig = Field(default_factory=InferenceConfig)
    eval: OnlineEvalConfig
