"""An online run's console lines, its summary for each step, and its summary of the whole."""

import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from evalstream.results.summary import Summary, summarize
from evalstream.store.records import Epoch, now
from launcher.attempt.attempt import Attempt, is_acceptable
from launcher.console.progress import Progress, show_progress
from launcher.console.results import figure, interval, print_table, stopped_on
from launcher.console.text import inert, plural, say
from launcher.sft.trainer_process import Trainer, read_row
from orchestrator.client.secrets import Redactor
from orchestrator.online.checkpoint_queue import CheckpointQueue
from orchestrator.online.schedule import DROPPED


class Report:
    def __init__(
        self, attempt: Attempt, trainer: Trainer, checkpoints: CheckpointQueue, redact: Redactor, changes: list[str]
    ) -> None:
        self._attempt = attempt
        self._trainer = trainer
        self._checkpoints = checkpoints
        self.redact: Callable[[str], str] = redact
        self._changes = changes
        self._summaries: dict[int, Summary] = {}
        self._losses = dict(_losses_so_far(attempt))
        self._printed_at = float("-inf")

    def trained(self, row: dict[str, Any]) -> None:
        self._attempt.report("train", **row)
        if "loss" in row:
            self._losses.pop(row["step"], None)  # so that the last one is the latest, also after a resume
            self._losses[row["step"]] = row["loss"]
            if time.monotonic() - self._printed_at >= self._attempt.config.log.interval:
                self._printed_at = time.monotonic()
                say(f"Training: step {row['step']}, loss {_loss(row['loss'])}")

    @contextlib.asynccontextmanager
    async def playing(self, step: int) -> AsyncIterator[None]:
        attempt = self._attempt
        progress = Progress(attempt.tally, step, attempt.orchestrator.admission.in_flight)
        async with show_progress(progress, attempt.config.log.interval):
            yield

    def recorded(self, epoch: Epoch) -> None:
        self._summaries.pop(epoch.step, None)
        if epoch.status == "started":
            with contextlib.suppress(OSError):  # it may be of weights that have been lost
                self._attempt.folder.summary(epoch.step).unlink()
            say(f"Step {epoch.step}: evaluating {', '.join(epoch.sources)}")
            return
        summary = self._summaries[epoch.step] = self._attempt.write_summary(epoch.step)
        self.write()
        scores = [f"{name} {_score(_point(source))}" for name, source in summary["sources"].items() if source["scored"]]
        ending = [] if epoch.status == "complete" else [epoch.status + (f": {epoch.reason}" if epoch.reason else "")]
        say(f"Step {epoch.step}: {'; '.join(scores + ending)}")
        for name, tally in self._attempt.tally.at_step(epoch.step).items():
            if tally.errors:
                say(f"  {name}: {plural(tally.errors, 'error')}, the last being {tally.last_error:.500}")

    def catch_up(self) -> None:
        """Write the epoch records and summaries that a kill, or a change of counts, left missing or outdated."""
        tally = self._attempt.tally
        for step, epoch in list(tally.epochs.items()):
            sources = tally.at_step(step).values()
            if epoch.status not in ("complete", *DROPPED) and sources and not any(source.owed for source in sources):
                self._attempt.run.recorder.append(epoch := Epoch(now(), step, epoch.weights, epoch.sources, "complete"))
                self.recorded(epoch)
            elif epoch.status != "started":
                self._attempt.save_summary(self._summary(step), step)

    def write(self) -> Summary:
        """Write the run's summary: that of its latest epoch, with the scores of all earlier ones."""
        tally, trainer = self._attempt.tally, self._trainer
        complete = trainer.status == "finished" and self._checkpoints.is_final and not self._checkpoints.pending()
        latest = summarize(tally, tally.latest_step)
        step, loss = next(reversed(self._losses.items()), (None, None))
        summary = latest | {
            "status": "complete" if complete else "incomplete",
            "stopped": tally.end.reason if tally.end and not complete else None,
            "changes": latest["changes"] + self._changes,
            "trainer": {"status": trainer.status, "step": step, "loss": loss},
            "epochs": [self._row(tally.epochs[step]) for step in sorted(tally.epochs)],
        }
        self._attempt.save_summary(summary, None)
        return summary

    def is_acceptable(self) -> bool:
        """Whether no epoch owes more than `max_error_rate` allows."""
        epochs, rate = self._attempt.tally.epochs, self._attempt.config.max_error_rate
        return all(
            due.step in epochs
            and (epochs[due.step].weights, epochs[due.step].status) == (due.weights, "incomplete")
            and is_acceptable(self._summary(due.step), rate)
            for due in self._checkpoints.pending()
        )

    def _summary(self, step: int) -> Summary:
        if step not in self._summaries:
            self._summaries[step] = summarize(self._attempt.tally, step)
        return self._summaries[step]

    def _row(self, epoch: Epoch) -> Summary:
        return {
            "step": epoch.step,
            "status": epoch.status,
            "reason": epoch.reason,
            "weights": epoch.weights,
            "loss": self._losses.get(epoch.step),
            "sources": {name: _point(source) for name, source in self._summary(epoch.step)["sources"].items()},
        }


def print_curve(summary: Summary, names: list[str]) -> None:
    rows = [
        [
            str(epoch["step"]),
            "-" if epoch["loss"] is None else _loss(epoch["loss"]),
            *(_score(epoch["sources"][name]) if name in epoch["sources"] else "" for name in names),
            "" if epoch["status"] == "complete" else epoch["status"],
        ]
        for epoch in summary["epochs"]
    ]
    print_table(["step", "loss", *names, ""], rows)
    for epoch in summary["epochs"]:
        if epoch["reason"]:
            print(inert(f"step {epoch['step']}: {epoch['reason'].splitlines()[0]}"))


def _point(source: Summary) -> Summary:
    return {
        **source["reward"],
        **{key: source[key] for key in ("scored", "planned", "errors", "until") if key in source},
    }


def _score(point: Summary) -> str:
    if not point["scored"]:
        return "-"
    partial = f" ({point['scored']}/{point['planned']} scored)" if point["scored"] < point["planned"] else ""
    test = point.get("until", {}).get("test")
    until = ", ".join(filter(None, [stopped_on(point), test and test["verdict"]]))
    ends = f" {interval(point['ci95'])}" if point["ci95"] else ""
    return figure(point["mean"]) + ends + partial + (f" ({until})" if until else "")


def _loss(loss: float | None) -> str:
    return "not a number" if loss is None else f"{loss:.4f}"


def _losses_so_far(attempt: Attempt) -> Iterator[tuple[int, float | None]]:
    with contextlib.suppress(OSError), attempt.folder.metrics.open("rb") as file:
        rows = (read_row(line) for line in file if b'"kind":"train"' in line)
        yield from ((row["step"], row["loss"]) for row in rows if row and "loss" in row)
