"""Keeps a run on the tasks that it began with, where a correction to its taskset has since changed their prompts."""

import contextlib
from dataclasses import replace

from evalstream.errors import ConfigError
from evalstream.store.folder import RunFolder
from evalstream.store.plan import Plan
from launcher.attempt.prepare import Prepared
from launcher.attempt.run_folder import choose_folder
from orchestrator.source import Source


def keep_earlier_tasks(prepared: Prepared, folder: RunFolder | None = None) -> Prepared:
    """`folder` is the run to go by. By default it is the one that `--resume` would continue."""
    config, sources = prepared.config, prepared.sources
    if not (folder or config.resume) or not any(source.earlier_tasks for source in sources):
        return prepared
    if not (folder := folder or choose_folder(config, sources)).is_run():
        folder = choose_folder(config, [replace(one, tasks=one.earlier_tasks or one.tasks) for one in sources])
    with contextlib.suppress(ConfigError):  # there is no such run
        plan = Plan.load(folder.plan)
        return replace(prepared, sources=[_as_planned(source, plan) for source in sources])
    return prepared


def _as_planned(source: Source, plan: Plan) -> Source:
    only_earlier = {task.digest for task in source.earlier_tasks} - {task.digest for task in source.tasks}
    saved = plan.sources.get(source.name)
    if saved is None or only_earlier.isdisjoint(task.digest for task in saved.tasks):
        return source
    note = f"{source.name}: this run keeps the prompts that it began with; a new run would get corrected ones"
    return replace(source, tasks=source.earlier_tasks, warnings=(*source.warnings, note))
