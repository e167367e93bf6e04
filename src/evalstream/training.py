"""A trainer's side of online evals. `OnlineEvalCallback` is the public name, and loads transformers when it is used.

from evalstream.training import OnlineEvalCallback

trainer = Trainer(..., callbacks=[OnlineEvalCallback()])
"""

import json
import math
import os
import re
import shutil
from pathlib import Path
from typing import Any

from evalstream.errors import import_extra
from evalstream.system.files import write_atomic

__all__ = ["OnlineEvalCallback"]  # noqa: F822

CHECKPOINTS_VAR = "EVALSTREAM_CHECKPOINTS"
INTERVALS_VAR = "EVALSTREAM_INTERVALS"
METRICS_VAR = "EVALSTREAM_METRICS"
STABLE = "STABLE"
WEIGHTS_ID = re.compile(rb"weights-id ([0-9a-f]{16})\n")
"""What the callback writes in STABLE, so that a checkpoint keeps its id when the run folder is copied."""

_TRAINING_STATE = re.compile(r"(optimizer|scheduler|scaler|rng_state).*|global_step\d+|latest|pytorch_model_fsdp.*")


def numbered(directory: Path, prefix: str) -> dict[int, Path]:
    """The folders named <prefix><N>, by N."""
    named = ((path.name.removeprefix(prefix), path) for path in sorted(directory.glob(f"{prefix}*")))
    return {int(number): path for number, path in named if number.isascii() and number.isdecimal()}


def withdraw(folder: Path) -> None:
    """Delete a checkpoint, STABLE first, so that a half-deleted one never looks complete."""
    if folder.is_symlink():
        folder.unlink()
    elif folder.is_dir():
        (folder / STABLE).unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)


class Publisher:
    """Publishes each checkpoint that is due, and reports what the trainer logs. Outside `sft` it does nothing.

    The trainer does the saving, as it knows how its model is sharded, and can resume from every published step.
    """

    def __init__(self) -> None:
        folder, metrics = os.environ.get(CHECKPOINTS_VAR), os.environ.get(METRICS_VAR)
        self._folder = Path(folder) if folder else None
        self._metrics = Path(metrics) if metrics else None
        self._intervals = [int(word) for word in os.environ.get(INTERVALS_VAR, "").split(",") if word]
        self._saved = 0

    def on_train_begin(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        self._saved = 0
        if self._folder is None or not state.is_world_process_zero:
            return
        # Later steps are about to be trained again, and saving them would write through their hard links.
        for step, published in numbered(self._folder, "step_").items():
            if step > state.global_step:
                withdraw(published)
        saves = numbered(Path(args.output_dir), "checkpoint-")
        for step, saved in saves.items():
            if step > state.global_step:
                (saved / STABLE).unlink(missing_ok=True)
        # The last attempt may have ended between saving and publishing.
        step = state.global_step
        if step in saves and self._is_due(state, control) and not (self._folder / f"step_{step}" / STABLE).exists():
            self._publish(saves[step], step, fresh=not (saves[step] / STABLE).exists())

    def on_step_end(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        # A second save of a step would write through the hard links of the first, while that is being loaded.
        coming = args.save_strategy == "epoch" and (control.should_training_stop or (state.epoch or 0) % 1 == 0)
        if self._is_due(state, control) and not coming and state.global_step != self._saved:
            control.should_save = True

    on_evaluate = on_step_end  # where early stopping decides

    def on_save(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        if self._is_due(state, control) and state.global_step != self._saved:
            step = self._saved = state.global_step
            if state.is_world_process_zero:
                self._publish(Path(args.output_dir) / f"checkpoint-{step}", step, fresh=True)

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any] | None = None, **context: Any) -> None:
        if self._metrics is None or not state.is_world_process_zero or "loss" not in (logs or {}):
            return
        figures = {name: value for name, value in (logs or {}).items() if isinstance(value, int | float)}
        row = {name: value if math.isfinite(value) else None for name, value in figures.items()}
        with self._metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row | {"step": state.global_step}) + "\n")

    def _is_due(self, state: Any, control: Any) -> bool:
        step: int = state.global_step
        if self._folder is None or not step:
            return False
        return step >= state.max_steps or control.should_training_stop or any(step % n == 0 for n in self._intervals)

    def _publish(self, saved: Path, step: int, *, fresh: bool) -> None:
        assert self._folder is not None
        if fresh:
            write_atomic(saved / STABLE, b"weights-id %s\n" % os.urandom(8).hex().encode())
        scratch, published = self._folder / f".step_{step}", self._folder / f"step_{step}"
        withdraw(scratch)
        shutil.copytree(
            saved, scratch, copy_function=_link, ignore=lambda _, names: list(filter(_TRAINING_STATE.fullmatch, names))
        )
        withdraw(published)
        scratch.rename(published)


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # another file system, or one without links
        shutil.copy2(source, target)
    with open(target, "rb") as file:  # a lost node must not leave STABLE beside weights that never reached the disk
        os.fsync(file.fileno())


def __getattr__(name: str) -> Any:
    if name != "OnlineEvalCallback":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    base = import_extra("transformers", "train").TrainerCallback
    globals()[name] = type(name, (Publisher, base), {"__doc__": Publisher.__doc__, "__module__": __name__})
    return globals()[name]
