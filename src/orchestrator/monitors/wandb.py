"""Weights & Biases: progress, scores with their intervals, and for online runs curves by step."""

import math
import os
import time
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from evalstream.config.monitors import WandbMonitorConfig
from evalstream.errors import import_extra
from evalstream.likelihood import ASKING_ROLES
from evalstream.messages import text_of
from evalstream.monitor import EndStatus, Monitor, RunInfo
from evalstream.results.run import Run, open_run
from evalstream.store.metrics import read_metrics
from evalstream.system.json_values import digest
from orchestrator.monitors.rows import append_row

ONLINE_LABEL = "online-eval"
_PROGRESS_SECONDS = 5.0
_FINISH_SECONDS = 30.0  # without a limit, the SDK would hold up the process's exit for as long as W&B is down
_CELL_LENGTH = 4000
_COUNTS = ("planned", "scored", "errors", "owed", "truncated", "unparsed")


class WandbMonitor(Monitor):
    def __init__(self, config: WandbMonitorConfig) -> None:
        self._wandb = import_extra("wandb", "wandb")
        self._config = config
        self._next_progress = -math.inf
        self._reader: Run | None = None

    def start(self, run: RunInfo) -> str | None:
        config, self._info = self._config, run
        self._state_file = run.path / "monitors" / "wandb.jsonl"
        rows = read_metrics(self._state_file)[0]
        self._logged = {row["mark"] for row in rows if row["kind"] == "logged"}
        earlier: dict[str, Any] = next((row for row in reversed(rows) if row["kind"] == "run"), {})
        label = ONLINE_LABEL if run.online else "eval"
        settings = self._wandb.Settings(
            x_label=label,
            silent=True,
            console="off",
            # The SDK would upload our command line, which may hold a key; this machine's load says nothing.
            x_disable_meta=True,
            x_disable_stats=True,
            disable_git=True,
            save_code=False,
            finish_timeout=_FINISH_SECONDS,
        )
        self._run = self._wandb.init(
            id=earlier.get("id") or os.urandom(6).hex(),
            resume="allow",
            reinit="create_new",  # a notebook or a trainer may have a run of its own open
            project=config.project or earlier.get("project") or os.environ.get("WANDB_PROJECT") or "evalstream",
            entity=config.entity or earlier.get("entity"),
            name=config.name or run.name,
            group=config.group,
            job_type=label,
            tags=[*config.tags, label],
            mode="offline" if config.offline else config.mode,
            dir=os.environ.get("WANDB_DIR") or run.path,
            config=run.config,
            allow_val_change=True,
            settings=settings,
        )
        where = {"id": self._run.id, "project": self._run.project, "entity": self._run.entity or None}
        append_row(self._state_file, {"kind": "run", **where})
        if run.online:
            # W&B's own step only rises, while evals lag behind training and may finish in any order.
            self._run.define_metric("step")
            for family in ("train/*", "eval/*"):
                self._run.define_metric(family, step_metric="step", step_sync=False)
        url: str | None = None if self._run.offline else self._run.url
        return url

    def progress(self, progress: dict[str, Any]) -> None:
        if time.monotonic() >= self._next_progress:
            self._next_progress = time.monotonic() + _PROGRESS_SECONDS
            self._run.log(dict(_numbers("progress", progress["sources"])))

    def report(self, kind: str, figures: dict[str, Any]) -> None:
        if kind == "train":
            step = figures.pop("step", None)
            row = dict(_numbers("train", figures))
            # W&B cannot replace a point, so a step that is trained again after a resume keeps its first.
            self._log_once([step, sorted(row)], row | {"step": step})
        elif row := dict(_numbers("/".join(filter(None, [kind, figures.get("endpoint")])), figures)):
            self._run.log(row)

    def summary(self, summary: dict[str, Any]) -> None:
        step = summary["step"]
        for name, source in summary["sources"].items():
            counts = dict(_numbers(f"eval/{name}", {key: source[key] for key in _COUNTS}))
            self._run.summary.update(counts)
            # A source that was cut short has scored only its quickest episodes, and gets no point on a curve.
            if source["scored"] and (source["owed"] == source["errors"] or (step is None and not summary["stopped"])):
                row = counts | dict(_numbers(f"eval/{name}", _scores(source)))
                row |= {} if step is None else {"step": step}
                if self._log_once(row, row) and self._config.samples:
                    self._run.log({f"samples/{name}": self._samples(name, step)})

    def end(self, status: EndStatus, reason: str | None) -> None:
        self._run.summary.update({"status": status, "reason": reason})
        self._run.finish(exit_code=0 if status == "complete" else 1)

    def _log_once(self, identity: Any, row: dict[str, Any]) -> bool:
        if (mark := digest(identity)) in self._logged:
            return False
        self._run.log(row)
        self._logged.add(mark)
        append_row(self._state_file, {"kind": "logged", "mark": mark})
        return True

    def _samples(self, source: str, step: int | None) -> Any:
        self._reader = self._reader or open_run(self._info.path)
        self._reader.refresh()
        rows = []
        for episode in islice(self._reader.episodes(source, step), self._config.samples):
            prompt = next((message["content"] for message in episode.messages if message["role"] in ASKING_ROLES), "")
            reply = episode.messages[-1]["content"] if episode.messages else ""
            texts = [text_of(content)[:_CELL_LENGTH] for content in (prompt, reply)]
            rows.append([episode.id, episode.status, episode.reward, episode.stop, *texts])
        return self._wandb.Table(columns=["episode", "status", "reward", "stop", "prompt", "reply"], data=rows)


def _scores(source: Mapping[str, Any]) -> dict[str, Any]:
    reward = source["reward"]
    low, high = reward["ci95"] or (None, None)
    return {
        "reward": {"mean": reward["mean"], "stderr": reward["stderr"], "ci95_low": low, "ci95_high": high},
        **{kind[:-1] + k: value for kind in ("pass@k", "pass^k", "maj@k") for k, value in source.get(kind, {}).items()},
        "metrics": source["metrics"],
        "usage": source["usage"],
        "until": {key: source["until"][key] for key in ("tasks", "of_tasks")} if "until" in source else {},
    }


def _numbers(prefix: str, figures: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in figures.items():
        if isinstance(value, Mapping):
            yield from _numbers(f"{prefix}/{name}", value)
        elif isinstance(value, int | float):
            yield f"{prefix}/{name}", value
