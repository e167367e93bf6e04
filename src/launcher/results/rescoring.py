"""A new run that starts with an old run's calls on record and none of its scores, and may only replay them."""

import contextlib
import functools
import os
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from pathlib import Path

import msgspec

from evalstream.errors import ConfigError
from evalstream.results.index import RunIndex
from evalstream.results.tally import EpisodeSummary
from evalstream.store import records
from evalstream.store.images import ImageFiles
from evalstream.store.plan import Plan
from evalstream.store.records import AnyRecord, EpisodeKey, Error, Outcome
from evalstream.store.stream import StreamReader
from evalstream.system.files import open_atomic
from launcher.attempt.attempt import Attempt
from launcher.attempt.earlier_tasks import keep_earlier_tasks
from launcher.attempt.model_names import name_models
from launcher.attempt.prepare import prepare
from launcher.attempt.run_folder import LockedRun, check_identity, check_named_folder, lock_folder, writing_to
from launcher.config.checked_config import Launch
from launcher.config.saved.secrets import check_restored
from launcher.console.notices import describe_folder, describe_resume
from launcher.console.text import plural
from orchestrator.client.secrets import REDACTED
from orchestrator.identity import identify, recorded_root
from orchestrator.models.seats import Seat
from orchestrator.recording.recorder import Recorder
from orchestrator.replay.cache import ReplayCache
from orchestrator.source import Source, plan_of, seats_of

# Failed calls are copied too, since retried or abandoned slow calls bias the new score just as they did the old.
_INHERITED = (records.Start, records.Turn, records.Result, records.LimitHit, records.Rejection, records.Failure)
_KEPT_TASKS = "rescore"  # in place of a rule's hash, so that `eval --resume` applies the real rule to the new scores


@contextlib.asynccontextmanager
async def open_rescore(old: RunIndex, launch: Launch, notify: Callable[[str], None]) -> AsyncIterator[Attempt]:
    """Begin an attempt in which only judges may call a model. Raises ConfigError or Unavailable."""
    config = launch.config
    check_named_folder(config)
    async with prepare(launch, notify) as prepared:
        prepared = keep_earlier_tasks(await name_models(prepared, check=config.clean), old.folder)
        roots = _check_players(prepared.sources, config.seed, old)
        folder, lock = await lock_folder(prepared)
        with writing_to(folder):
            recorder = RescoreRecorder(old, folder.traces, plan_of(prepared.sources), lock.is_mine)
        run = LockedRun.open(folder, recorder, prepared.stack)
        try:
            tallies = run.tally.at_step(None)
            owing = [source for source in prepared.sources if tallies[source.name].owed]
            judges = [seat for seat in seats_of(owing) if seat.role == "judge"]
            if any(REDACTED in seat.client.model_dump_json() for seat in judges):
                check_restored(launch.layers)
            check_identity(folder, config, prepared.sources, roots, run.tally)
            for line in (*describe_folder(folder, recorder), *(() if recorder.is_new else describe_resume(run.tally))):
                notify(line)
            served = await prepared.models.connect(judges, run.logs)
            served.roots |= roots
            attempt = await Attempt.begin(prepared, run, served)
        except BaseException:
            if recorder.is_new and not folder.attempts():
                os.truncate(recorder.path, 0)  # it holds only copies, and a launch that is refused leaves no folder
            raise
        attempt.report("rescore", of=str(old.folder.path))
        yield attempt


def describe_changes(attempt: Attempt) -> Iterator[str]:
    """Say for each source how the rewards compare with the old run's."""
    recorder = attempt.run.recorder
    assert isinstance(recorder, RescoreRecorder)
    for name, tally in attempt.tally.at_step(None).items():
        found: Counter[str] = Counter()
        for task, rollouts in tally.episodes.items():
            for rollout, episode in enumerate(rollouts):
                before = recorder.before((name, None, task, rollout))
                if episode is None or episode.reward is None:
                    found[str(episode and episode.error)] += 1
                elif before is None or before.reward is None:
                    found["new"] += 1
                else:
                    change = episode.reward - before.reward
                    found["rose" if change > 0 else "fell" if change < 0 else "held"] += 1
        newly = f", {found['new']:,} had no score before" if found["new"] else ""
        yield f"{name}: {found['rose']:,} rewards rose, {found['fell']:,} fell, {found['held']:,} held{newly}"
        if count := found["PromptChanged"]:
            yield f"{name}: {plural(count, 'episode')} not scored, as a prompt has changed (PromptChanged)"
        if count := found["Unfinished"]:
            yield f"{name}: {plural(count, 'episode')} not scored, as the old run lacked a reply (Unfinished)"
        if tally.errors > found["PromptChanged"] + found["Unfinished"]:
            yield f"{name}: every error is in {attempt.run.logs / 'eval.log'}"


class RescoreRecorder(Recorder):
    """Starts a new stream with copies of the old run's calls."""

    def __init__(self, old: RunIndex, path: Path, plan: Plan, may_write: Callable[[], bool]) -> None:
        self._old = old
        self._plan = plan
        self._old_keys = {name: pair_tasks(old.tally.plan, plan, name) for name in plan.sources}
        self._kept = {
            name: decision
            for name, tally in old.tally.at_step(None).items()
            if name in plan.sources and (decision := tally.decision) and tally.is_cut_short
        }
        """The sources that `[until]` stopped early. They keep their tasks, since no other has a reply."""
        for name in self._kept:
            plan.sources[name].until = _KEPT_TASKS
        path.touch()
        self.is_new = not path.stat().st_size
        if self.is_new:
            # Atomically, since `eval --resume` would pay again for whatever a half-written copy lacked.
            with open_atomic(path, ".traces.jsonl.tmp") as file:
                images, old_images = ImageFiles(path.parent), ImageFiles(old.folder.path)
                for record in self._inherited():
                    images.copy_from(old_images, record)
                    file.write(msgspec.json.encode(record) + b"\n")
        elif next((record for _, record in StreamReader(path).read()), None) != next(self._inherited(), None):
            raise ConfigError(
                f"{path.parent} is not a rescore of {old.folder.path}, so --resume cannot go on with it; "
                "choose another --run.name"
            )
        super().__init__(path, plan, may_write)

    def before(self, key: EpisodeKey) -> EpisodeSummary | None:
        """How this episode ended in the old run."""
        source, _, task, rollout = key
        source_tally = self._old.tally.source_tallies.get((source, None))
        row = source_tally.episodes.get(self._old_keys[source][task], []) if source_tally else []
        return row[rollout] if rollout < len(row) else None

    def append(self, record: AnyRecord) -> None:
        if type(record) is Outcome and record.error and record.error.type == "PromptChanged":
            why = self._why_lacking(record.key)
            if why is not None:
                message = f"the old run lacks a reply that this episode needs: {why}"
                record.error = Error("Unfinished", message, record.error.seat)
        super().append(record)

    def replay_cache(self, key: EpisodeKey, digest: str, weights: str | None) -> ReplayCache:
        cache = super().replay_cache(key, digest, weights)
        # Asking the judge something else is what a rescore is for, and no divergence.
        seats = self._plan.sources[key[0]].seats
        playing = {name for name, seat in seats.items() if seat.role != "judge"}
        cache.expected -= {request for request, turn in cache.turns.items() if turn.seat not in playing}
        return cache

    def _why_lacking(self, key: EpisodeKey) -> str | None:
        """None if every reply of the old episode is here, so that only a changed prompt can have missed one."""
        episode = self.before(key)
        if episode is None or episode.reward is None:
            return f"it ended there in {episode.error}" if episode else "it was never finished there"
        source, _, task, rollout = key
        transcript = self._old.transcript((source, None, self._old_keys[source][task], rollout))
        if transcript.damaged:
            return "its record there is damaged"
        if any(call.at > self._copied_until for call in transcript.calls):
            return "it was finished there only after this rescore began; start a new one"
        return None

    @functools.cached_property
    def _copied_until(self) -> float:
        """The time of the newest record that was copied. This run's own attempts are those with an identity."""
        newest = 0.0
        for _, record in StreamReader(self.path).read():
            if type(record) is records.Attempt and record.identity:
                break
            newest = max(newest, record.at)
        return newest

    def _inherited(self) -> Iterator[AnyRecord]:
        new_keys = {name: {old: new for new, old in keys.items()} for name, keys in self._old_keys.items()}
        for offset, record in StreamReader(self._old.folder.traces).read():
            if offset >= self._old.reader.offset:  # a live run has gone on since it was opened
                break
            if type(record) is records.Attempt:
                # The numbering goes on, since turns are named for their attempt. The identity is now another.
                yield msgspec.structs.replace(record, identity={})
            elif isinstance(record, _INHERITED):
                task = new_keys.get(record.source, {}).get(record.task)
                if task and 0 <= record.rollout < self._plan.sources[record.source].group_size:
                    yield msgspec.structs.replace(record, task=task)
        for name, old in self._kept.items():
            tasks = [new_keys[name][key] for key in old.tasks or () if key in new_keys[name]]
            reason = "the run that this one rescores was stopped there"
            yield records.Decision(old.at, name, None, _KEPT_TASKS, True, reason, tasks)
        tally, last = self._old.tally, max(self._old.folder.attempts())
        if all(attempt.attempt < last for attempt in tally.attempts):  # its line is damaged, and its number still taken
            yield records.Attempt(tally.updated or 0.0, records.FORMAT_VERSION, last, {})


def pair_tasks(old: Plan, new: Plan, source: str) -> dict[str, str]:
    """Each new task's key in the old run.

    A task without a key of its own gets another when its answer is corrected. Where as many came as went, they
    are paired in order. That guesses no result, since a recorded reply is only ever given to the very same request.
    """
    before = [task.key for task in old.sources[source].tasks] if source in old.sources else []
    keys = {task.key: task.key for task in new.sources[source].tasks}
    known = set(before)
    came, went = [key for key in keys if key not in known], [key for key in before if key not in keys]
    return keys | dict(zip(came, went, strict=True)) if len(came) == len(went) else keys


def _check_players(sources: Sequence[Source], seed: int, old: RunIndex) -> dict[Seat, str]:
    """Refuse a change to how the players' replies were drawn, and return the roots that the old run had for them."""
    changed, roots = [], {}
    for source in sources:
        before = old.tally.identity.get(source.name)
        if before is None:
            raise ConfigError(f"{old.folder.path} has no source {source.name!r}, so there is nothing to replay")
        now = identify(source, seed, {}, before)
        for name, seat in source.seats.items():
            if seat.role != "judge" and f"env.{name}.model" in before:
                if root := recorded_root(before, seat):
                    roots[seat] = root
                own = tuple(f"env.{name}.{part}" for part in ("model", "sampling.", "max_", "timeout."))
                keys = (key for key in {**before, **now} if key.startswith(own))
                changed += [f"{source.name}: {key}" for key in keys if before.get(key) != now.get(key)]
    if changed:
        raise ConfigError(
            "a rescore replays the recorded replies, so it cannot change how they were drawn:\n  "
            + "\n  ".join(changed)
            + "\nThat takes a new `eval`. A judge's keys, such as --env.judge.model, may change."
        )
    return roots
