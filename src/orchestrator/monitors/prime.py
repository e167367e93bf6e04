"""The Prime Intellect platform: one evaluation for the run, over all its attempts.

This drives the SDK's backend and sinks, and not its `Run`. That wrapper drops batches when it falls behind,
does not say which were stored, and leaves a failure unmarked on a run that it did not create itself.
"""

import logging
import threading
import time
from typing import Any

from evalstream.config.monitors import PrimeMonitorConfig
from evalstream.errors import ConfigError, import_extra
from evalstream.monitor import EndStatus, Monitor, RunInfo
from evalstream.results.episode_result import EpisodeResult
from evalstream.results.run import open_run
from evalstream.store.folder import RunFolder
from evalstream.store.metrics import read_metrics
from evalstream.store.plan import Plan
from orchestrator.monitors.prime_documents import EvaluationIds, as_episode, as_metrics, as_sample
from orchestrator.monitors.rows import append_row

_BATCH = 200
_RETRY_SECONDS = 30.0  # the pause after a failed upload; episodes that end meanwhile are sent at the end


class PrimeMonitor(Monitor):
    def __init__(self, config: PrimeMonitorConfig) -> None:
        self._sdk = import_extra("prime_runs", "prime")
        # The SDK logs what it also raises, and unredacted: a server may quote the key in its refusal.
        logging.getLogger("prime_runs").addHandler(logging.NullHandler())
        self._config = config
        self._settings = self._sdk.config.Config()
        if not self._settings.api_key:
            raise ConfigError("it needs a key; set $PRIME_API_KEY, or run `prime login`", "monitors.prime")
        self._evaluation: dict[str, Any] | None = None
        self._sent: set[str] = set()
        self._finalized_metrics: Any = None
        self._uploading = threading.RLock()
        """Past the deadline, `summary` and `end` may come while an upload is still stuck."""
        self._waiting: dict[str, EpisodeResult] = {}
        self._paused_until = 0.0
        self._has_skipped = False
        self._metrics: dict[str, Any] | None = None

    def start(self, run: RunInfo) -> str | None:
        if run.online:
            raise ConfigError("an evaluation there has one score, and an online run many; use monitors.wandb")
        sdk, settings, self._info = self._sdk, self._settings, run
        team = self._config.team_id or settings.team_id
        client = sdk._http.PlatformClient(api_key=settings.api_key, base_url=settings.base_url)
        self._backend = sdk.backend.EvalsBackend(client, frontend_url=settings.frontend_url, team_id=team)
        self._traces = sdk.sinks.TracesSink(api_key=settings.api_key, team_id=team)
        self._samples = sdk.sinks.EvalSamplesSink(client)
        if settings.traces_opt_out:
            self._traces.opt_out()
        self._state_file = run.path / "monitors" / "prime.jsonl"
        self._load_state()
        if self._evaluation is None:
            handle = self._backend.create(self._spec(team))
            self._evaluation = {"kind": "evaluation", "id": handle.id, "url": handle.url}
            append_row(self._state_file, self._evaluation)
        context = {"source": "prime-runs", "run_type": "eval", "framework": "evalstream", "model": run.model}
        for sink in (self._traces, self._samples):
            sink.start(self._evaluation["id"], context)
        url: str | None = self._evaluation["url"]
        return url

    def plan(self, plan: dict[str, Any]) -> None:
        self._ids = EvaluationIds(Plan.load(RunFolder(self._info.path).plan), self._id)
        if self._info.attempt > 1:
            self._send_what_is_missing()

    def episode(self, episode: EpisodeResult) -> None:
        # An error is owed, and will be played again. The platform would count it as a zero, and then twice.
        if episode.status != "scored" or (id := self._ids.id(episode)) in self._sent:
            return
        if time.monotonic() < self._paused_until:
            self._has_skipped = True
            return
        self._waiting[id] = episode
        if len(self._waiting) >= _BATCH:
            self._upload()

    def progress(self, progress: dict[str, Any]) -> None:
        self._upload()

    def summary(self, summary: dict[str, Any]) -> None:
        self._metrics = as_metrics(summary)
        if self._uploading.acquire(blocking=False):
            try:
                self._upload()
            finally:
                self._uploading.release()
                if self._has_skipped:
                    self._send_what_is_missing()

    def end(self, status: EndStatus, reason: str | None) -> None:
        states = self._sdk.RunStatus
        if status != "complete" and not (status == "incomplete" and self._errors_are_accepted()):
            state = states.CANCELLED if status == "cancelled" else states.FAILED
            self._backend.finalize(self._id, status=state, summary=self._metrics, error=reason or "episodes are owed")
        elif self._finalized_metrics != self._metrics:  # finalizing is not safe to repeat
            self._backend.update(self._id, config=self._info.config, summary=self._metrics)
            self._backend.finalize(self._id, status=states.COMPLETED, summary=self._metrics)
            append_row(self._state_file, {"kind": "finalized", "metrics": self._metrics})
        if self._uploading.acquire(blocking=False):
            self._traces.close()
            self._backend.close()

    @property
    def _id(self) -> str:
        assert self._evaluation is not None
        return str(self._evaluation["id"])

    def _errors_are_accepted(self) -> bool:
        sources = self._metrics["sources"].values() if self._metrics else ()
        return all(one["owed"] / one["planned"] <= self._info.config["max_error_rate"] for one in sources)

    def _spec(self, team: str | None) -> Any:
        config, run = self._config, self._info
        names = config.environments or [source["name"].replace("/", "-") for source in run.config["source"]]
        return self._sdk.models.RunSpec(
            name=config.name or run.name,
            environments=[self._sdk.models.EnvironmentRef.coerce(name) for name in names],
            model=run.model,
            framework="evalstream",
            description=config.description,
            tags=config.tags,
            team_id=team,
            config=run.config,
        )

    def _load_state(self) -> None:
        for row in read_metrics(self._state_file)[0]:
            if row["kind"] == "evaluation":
                self._evaluation = row
            elif row["kind"] == "sent":
                self._sent.update(row["ids"])
            elif row["kind"] == "unsent":
                self._sent.difference_update(row["ids"])
            self._finalized_metrics = row.get("metrics")

    def _send_what_is_missing(self) -> None:
        self._paused_until, self._has_skipped = 0.0, False
        with self._uploading:
            for episode in open_run(self._info.path).episodes():
                self.episode(episode)
            self._upload()

    def _upload(self) -> None:
        batch, self._waiting = self._waiting, {}
        if not batch:
            return
        try:
            with self._uploading:
                self._write(batch)
        except Exception:
            self._paused_until, self._has_skipped = time.monotonic() + _RETRY_SECONDS, True
            raise

    def _write(self, batch: dict[str, EpisodeResult]) -> None:
        if not self._traces.service_not_enabled:
            # Each trace has a fixed id, so one that is sent again after a crash is the same trace.
            self._traces.enabled = True  # the sink disables itself on a 403, and would then drop batches unseen
            self._traces.write([as_episode(episode, self._ids) for episode in batch.values()])
            if not self._traces.service_not_enabled:
                self._record("sent", list(batch))
                return
        # The older sample table appends, so there a batch counts as sent unless it was surely refused.
        samples = [as_sample(episode, self._ids) for episode in batch.values()]
        for part in self._sdk.projection.batch_samples(samples):
            ids = [sample["sample_id"] for sample in part]
            self._record("sent", ids)
            try:
                self._samples.write(part)
            except Exception as error:
                if 400 <= (getattr(error.__cause__, "status_code", None) or 0) < 500:
                    self._record("unsent", ids)
                raise

    def _record(self, kind: str, ids: list[str]) -> None:
        append_row(self._state_file, {"kind": kind, "ids": ids})
        (self._sent.update if kind == "sent" else self._sent.difference_update)(ids)
        self._finalized_metrics = None
