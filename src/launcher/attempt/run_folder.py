"""Which run folder a launch gets, and taking sole hold of it."""

import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from evalstream.config.eval import EvalConfig
from evalstream.errors import ConfigError
from evalstream.results.tally import Tally
from evalstream.store.folder import RunFolder, find_runs
from evalstream.store.lock import RunLock
from evalstream.store.plan import Plan
from evalstream.store.stream import StreamReader
from evalstream.system.files import safe_name
from launcher.config.saved import check_kind, load_identities
from orchestrator.identity import changes
from orchestrator.source import Source


def named_folder(config: EvalConfig) -> RunFolder | None:
    if isinstance(config.resume, Path):
        return RunFolder(config.resume)
    return RunFolder(config.output_dir / safe_name(config.run.name)) if config.run.name else None


def choose_folder(config: EvalConfig, sources: Sequence[Source]) -> RunFolder:
    if folder := named_folder(config):
        return folder
    for folder in find_runs(config.output_dir) if config.resume else ():
        if _is_unfinished_twin(folder, config, sources):
            return folder
    names = "+".join(source.name for source in sources)
    model = sources[0].primary.model.rstrip("/").rpartition("/")[2]
    return RunFolder(config.output_dir / safe_name(f"{names[:80]}--{model[:80]}--{os.urandom(4).hex()}"))


def check_usable(folder: RunFolder, config: EvalConfig) -> None:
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


def check_identity(folder: RunFolder, config: EvalConfig, sources: Sequence[Source], tally: Tally) -> list[str]:
    """Returns what `allow_changes` lets through."""
    changed = changes(sources, config.seed, tally)
    if changed and not config.allow_changes:
        raise ConfigError(
            f"cannot resume {folder.path}, as its results would no longer measure one thing:\n  "
            + "\n  ".join(changed)
            + "\nChoose another --run.name, or mix old and new results with --allow-changes."
        )
    return changed


def read_tally(folder: RunFolder, plan: Plan) -> Tally:
    """What a run adds up to under a plan. It needs no lock, and changes nothing."""
    tally, reader = Tally(plan), StreamReader(folder.traces)
    try:
        for offset, record in reader.read():
            tally.feed(offset, record)
    except OSError as error:
        raise ConfigError(f"cannot read {folder.traces}: {error.strerror}") from None
    if reader.damaged:  # one of them may be the record of what the results depend on
        tally.identity |= load_identities(folder)
    return tally


async def lock_folder(folder: RunFolder, config: EvalConfig, notify: Callable[[str], None]) -> RunLock:
    lock = RunLock(folder.lock)
    try:
        folder.path.mkdir(parents=True, exist_ok=True)
        await lock.acquire(notify)
    except OSError as error:
        raise ConfigError(f"cannot write to {folder.path}: {error.strerror}") from None
    try:
        check_usable(folder, config)  # again: another launch may have come and gone
        if config.clean:
            _empty(folder)
    except BaseException:
        lock.release()
        raise
    return lock


def _empty(folder: RunFolder) -> None:
    # The stream goes last, so that a folder which is half deleted is still known for a run.
    for path in sorted(folder.path.iterdir(), key=lambda path: path == folder.traces):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        elif path != folder.lock:
            path.unlink()


def _is_unfinished_twin(folder: RunFolder, config: EvalConfig, sources: Sequence[Source]) -> bool:
    try:
        plan = Plan.load(folder.plan)
        if plan.online or plan.sources.keys() != {source.name for source in sources}:
            return False
        for source in sources:
            saved = plan.sources[source.name]
            # Where data lies is operational, but a run of wholly other tasks is another run.
            other_tasks = {task.digest for task in saved.tasks}.isdisjoint(task.digest for task in source.tasks)
            if other_tasks or saved.seats != source.plan().seats:
                return False
        tally = read_tally(folder, plan)
    except ConfigError:
        return False
    tally.graded.update(plan.sources)  # a twin is alike in every key, whether or not that has had an effect yet
    return any(source_tally.owed for source_tally in tally.source_tallies.values()) and not changes(
        sources, config.seed, tally
    )
