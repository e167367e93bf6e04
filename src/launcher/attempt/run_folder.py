"""Choosing a launch's run folder, locking it, and checking that its run may be continued."""

import contextlib
import functools
import os
import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from evalstream.config.eval import EvalConfig
from evalstream.errors import ConfigError, explain_os_errors
from evalstream.results.tally import Tally
from evalstream.store.folder import RunFolder, find_runs
from evalstream.store.identities import load_identities
from evalstream.store.lock import RunLock
from evalstream.store.plan import Plan
from evalstream.store.stream import StreamReader
from evalstream.system.files import safe_name
from launcher.attempt.prepare import Prepared
from launcher.attempt.sources import Unavailable
from launcher.config.saved.eval import check_kind
from orchestrator.identity import Roots, changes
from orchestrator.recording.recorder import Recorder
from orchestrator.recording.writer import StreamError
from orchestrator.source import Source


@dataclass(frozen=True)
class LockedRun:
    """A run that this launch alone may write to."""

    folder: RunFolder
    recorder: Recorder
    attempt: int
    """This launch's number."""

    @classmethod
    def open(cls, folder: RunFolder, recorder: Recorder, stack: AsyncExitStack) -> "LockedRun":
        stack.callback(recorder.close)
        if recorder.damaged_lines:  # one of them may be the record of what the results depend on
            recorder.tally.identity |= load_identities(folder)
        return cls(
            folder, recorder, 1 + max([0, *folder.attempts(), *(one.attempt for one in recorder.tally.attempts)])
        )

    @property
    def tally(self) -> Tally:
        return self.recorder.tally

    @property
    def logs(self) -> Path:
        return self.folder.logs(self.attempt)


def named_folder(config: EvalConfig) -> RunFolder | None:
    if isinstance(config.resume, Path):
        return RunFolder(config.resume)
    return RunFolder(config.output_dir / safe_name(config.run.name)) if config.run.name else None


def choose_folder(config: EvalConfig, sources: Sequence[Source]) -> RunFolder:
    if folder := named_folder(config):
        return folder
    names = [source.name for source in sources]
    matches = functools.partial(_matches, config, sources)
    if config.resume and not config.online and (folder := find_matching_run(config, names, matches)):
        return folder
    model = sources[0].primary.model.rstrip("/").rpartition("/")[2]
    return RunFolder(config.output_dir / safe_name(f"{'+'.join(names)[:80]}--{model[:80]}--{os.urandom(4).hex()}"))


def find_matching_run(
    config: EvalConfig, sources: Collection[str], matches: Callable[[RunFolder, Plan], bool]
) -> RunFolder | None:
    """Find the run that a bare --resume means: the newest of this kind, with these sources, that `matches`."""
    for folder in find_runs(config.output_dir):
        with contextlib.suppress(ConfigError, OSError, ValueError):  # one that cannot be read is passed over
            plan = Plan.load(folder.plan)
            if plan.online == config.online and plan.sources.keys() == set(sources) and matches(folder, plan):
                return folder
    return None


def check_named_folder(config: EvalConfig) -> None:
    """Refuse a folder that cannot be used now, before anything slow is started."""
    if folder := named_folder(config):
        _check_usable(folder, config)


def _check_usable(folder: RunFolder, config: EvalConfig) -> None:
    if folder.is_run():
        if config.resume:
            check_kind(folder, config.online)
        if folder.traces.stat().st_size and not (config.resume or config.clean):
            raise ConfigError(
                f"{folder.path} already holds a run. Continue it with --resume, delete it with --clean, "
                "or choose another --run.name."
            )
    elif folder.path.is_file() or (
        not folder.attempts() and any(path != folder.lock for path in folder.path.glob("*"))
    ):
        raise ConfigError(f"{folder.path} holds files but no run, so it is left alone; choose another --run.name")


def check_identity(
    folder: RunFolder, config: EvalConfig, sources: Sequence[Source], roots: Roots, tally: Tally
) -> list[str]:
    """Return the changes that `allow_changes` lets through. Raises ConfigError for any other."""
    changed = changes(sources, config.seed, roots, tally)
    if changed and not config.allow_changes:
        raise ConfigError(
            f"cannot resume {folder.path}, as its results would no longer measure one thing:\n  "
            + "\n  ".join(changed)
            + "\nChoose another --run.name, or mix old and new results with --allow-changes."
        )
    return changed


def read_tally(folder: RunFolder, plan: Plan) -> Tally:
    """Add a run up under a plan. It needs no lock, and changes nothing."""
    tally, reader = Tally(plan), StreamReader(folder.traces)
    with explain_os_errors(f"cannot read {folder.traces}"):
        for offset, record in reader.read():
            tally.feed(offset, record)
    if reader.damaged:  # one of them may be the record of what the results depend on
        tally.identity |= load_identities(folder)
    return tally


async def lock_folder(prepared: Prepared) -> tuple[RunFolder, RunLock]:
    """Choose the folder and lock it until the launch ends. With `--clean`, empty it."""
    config = prepared.config
    folder = choose_folder(config, prepared.sources)
    lock = RunLock(folder.lock)
    with explain_os_errors(f"cannot write to {folder.path}"):
        folder.path.mkdir(parents=True, exist_ok=True)
        await lock.acquire(prepared.notify)
    try:
        _check_usable(folder, config)  # again: another launch may have come and gone
        if config.clean:
            _empty(folder)
        prepared.stack.callback(_discard_if_unused, folder)
    finally:
        prepared.stack.callback(lock.release)
    return folder, lock


@contextlib.contextmanager
def writing_to(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except (OSError, StreamError) as error:
        raise Unavailable(f"cannot write to {folder.path}: {error}") from None


def _discard_if_unused(folder: RunFolder) -> None:
    """A launch that was refused before it began leaves no folder."""
    if not folder.attempts() and folder.is_run() and not folder.traces.stat().st_size:
        shutil.rmtree(folder.path, ignore_errors=True)


def _empty(folder: RunFolder) -> None:
    # The stream goes last, so that a folder which is half deleted is still known for a run.
    for path in sorted(folder.path.iterdir(), key=lambda path: path == folder.traces):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        elif path != folder.lock:
            path.unlink()


def _matches(config: EvalConfig, sources: Sequence[Source], folder: RunFolder, plan: Plan) -> bool:
    """Whether this run is unfinished, and has the same models, identity and some of the same tasks."""
    for source in sources:
        saved = plan.sources[source.name]
        # Where data lies is operational, but a run of wholly other tasks is another run.
        other_tasks = saved.tasks[:1] != source.tasks[:1]  # which spares most runs a set of every digest
        other_tasks = other_tasks and {one.digest for one in saved.tasks}.isdisjoint(one.digest for one in source.tasks)
        if other_tasks or saved.seats != source.plan().seats:
            return False
    tally = read_tally(folder, plan)
    tally.graded.update(plan.sources)  # so that every key is compared, also one that has had no effect yet
    return any(one.owed for one in tally.at_step(None).values()) and not changes(sources, config.seed, {}, tally)
