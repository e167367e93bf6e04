"""The trainer as the launcher sees it: a process, a log, and a file of losses."""

import asyncio
import contextlib
import json
import logging
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

from evalstream.config.sft import SftConfig
from evalstream.store.folder import RunFolder
from evalstream.system.child import Child
from evalstream.system.files import write_atomic
from evalstream.system.json_values import digest, loads, plain
from evalstream.system.processes import describe_exit, python_command
from evalstream.training import CHECKPOINTS_VAR, INTERVALS_VAR, METRICS_VAR
from launcher.processes.child_log import ChildLog
from launcher.sft import spawning
from orchestrator.online.checkpoints import scan

log = logging.getLogger("evalstream")

_POLL_SECONDS = 0.2
_BUILT_IN_DEFAULTS = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "OMP_WAIT_POLICY": "PASSIVE",  # threads that spin would starve an embedded server on the same cores
}


class Trainer:
    def __init__(self, config: SftConfig, folder: RunFolder, attempt: int, child_log: ChildLog) -> None:
        self.status = "running"
        """One of running, finished, failed and stopped."""
        self.failure: str | None = None
        self.checkpoints = folder.path / "checkpoints"
        self.log = child_log
        self.log_path = folder.logs(attempt) / "trainer.log"
        self._config = config
        self._state = folder.path / "trainer"
        self._metrics = folder.logs(attempt) / "trainer-metrics.jsonl"
        self._read = 0
        self._warned = False
        # A trainer that has finished is not started again, unless it is now asked for something else.
        self._finished = self._state / "FINISHED"
        self._asked = digest(plain(config.trainer.model_dump(include={"command", "max_steps", "args"}))).encode()
        with contextlib.suppress(OSError):
            if self._finished.read_bytes() == self._asked:
                self.status = "finished"

    async def run(self, environment: Mapping[str, str], on_row: Callable[[dict[str, Any]], None]) -> None:
        """Run the trainer to its end, passing on each row of metrics. Cancelling this ends the trainer."""
        if self.status != "running":
            return
        try:
            self.failure = await self._follow(environment, on_row)
            if self.failure is None:
                write_atomic(self._finished, self._asked)
        except OSError as error:
            self.failure = f"the trainer cannot be run: {error}"
        except BaseException:
            self.status = "stopped"
            raise
        self.status = "failed" if self.failure else "finished"

    async def _follow(self, environment: Mapping[str, str], on_row: Callable[[dict[str, Any]], None]) -> str | None:
        own = self._config.trainer
        self.checkpoints.mkdir(exist_ok=True)
        self._finished.unlink(missing_ok=True)
        self.log.save_to(self.log_path)
        self._metrics.touch()
        intervals = ",".join(map(str, sorted(set(self._config.eval.intervals.values()))))
        ours = {CHECKPOINTS_VAR: str(self.checkpoints), INTERVALS_VAR: intervals, METRICS_VAR: str(self._metrics)}
        if own.command:
            child = spawning.start(own.command, own.cwd, self.log, {**environment, **ours, **_trainers_keys()})
        else:
            child = start_built_in(self._config, self._state, self.log, {**environment, **ours})
        try:
            while child.is_alive:
                self._read_rows(on_row)
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            await asyncio.to_thread(spawning.end, child)
            self._read_rows(on_row, to_the_end=True)
        if child.process.returncode:
            return f"the trainer {describe_exit(child.process.returncode)}"
        if not scan(self.checkpoints):
            return f"the trainer ended without publishing any step_<N>/STABLE under ${CHECKPOINTS_VAR}"
        return None

    def _read_rows(self, on_row: Callable[[dict[str, Any]], None], *, to_the_end: bool = False) -> None:
        try:
            with self._metrics.open("rb") as file:
                # A trainer that opens the file with "w" each time starts it again.
                self._read = file.seek(self._read if self._read <= os.fstat(file.fileno()).st_size else 0)
                data = file.read()
        except OSError:
            return
        data = data if to_the_end else data[: data.rfind(b"\n") + 1]
        self._read += len(data)
        for line in filter(bytes.strip, data.split(b"\n")):
            if (row := read_row(line)) is not None:
                on_row(row)
            elif not self._warned:
                self._warned = True
                log.warning('Ignoring lines of $%s that are not like {"step": 10, "loss": 1.5}', METRICS_VAR)


def start_built_in(
    config: SftConfig,
    state: Path,
    child_log: ChildLog,
    environment: Mapping[str, str],
    check: Literal["args", "chats"] | None = None,
) -> Child:
    """Start the TRL trainer. With `check`, it only checks its arguments, or those and the chats, and exits."""
    startup_message = {
        "model": config.model,
        "trainer": plain(config.trainer.given()),
        "state": str(state),
        "check": check,
    }
    command = python_command("launcher.sft.trl_trainer")
    environment = {**_BUILT_IN_DEFAULTS, **environment, **_trainers_keys()}
    return spawning.start(command, config.trainer.cwd, child_log, environment, json.dumps(startup_message))


def _trainers_keys() -> dict[str, str]:
    return {name: os.environ[name] for name in ("WANDB_API_KEY", "HF_TOKEN") if name in os.environ}


def read_row(line: bytes) -> dict[str, Any] | None:
    """Parse a line of the trainer's metrics. A figure that is not finite becomes None."""
    try:
        row = loads(line)
    except ValueError:
        return None
    step = row.get("step") if isinstance(row, dict) else None
    if step is None or type(step) not in (int, float) or not 0 <= step < 2**53 or step != int(step):
        return None
    figures = {name: value for name, value in row.items() if value is None or type(value) in (int, float)}
    return {name: value for name, value in figures.items() if name not in ("kind", "at")} | {"step": int(step)}
