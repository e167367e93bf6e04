"""What `eval` does for a sweep: run it or plan it, print the table, and choose the exit status."""

import asyncio
import json
import os
from typing import Any

from evalstream.errors import ConfigError
from evalstream.store.folder import RunFolder
from launcher.attempt.dry_run import dry_run, print_plan
from launcher.attempt.sources import Unavailable
from launcher.config.saved.secrets import public_command
from launcher.config.sweep import Sweep
from launcher.console.text import command_line, inert, plural, say, short_path
from launcher.processes.signals import Signals
from launcher.results.table_formats import print_json, print_terminal
from launcher.results.table_runs import read_table
from launcher.sweep.run import SweepRun
from launcher.sweep.shared import Shared
from orchestrator.client.secrets import Redactor
from orchestrator.models.providers import find_secrets


async def run_sweep(sweep: Sweep, as_json: bool) -> int:
    signals = Signals()
    if sweep.first.config.dry_run:
        try:
            return await _plan(sweep, as_json)
        except asyncio.CancelledError:
            return signals.status or 1
    run = SweepRun(sweep)
    signals.stop = run.stop
    say(f"Sweep: {sweep.folder}, with {plural(len(sweep.launches), 'variant')}: {', '.join(sweep.launches)}")
    endings = await run.run()
    statuses = {ending.status for ending in endings.values()}
    if not run.has_begun:
        if "refused" in statuses:
            return signals.status or 2
        say(f"No model was called. To try again:\n{_same_command(sweep)}")
        return signals.status or 1
    folders = {name: RunFolder(sweep.folder / name) for name in sweep.launches}
    table = read_table({name: folder.path for name, folder in folders.items() if folder.plan.exists()})
    (print_json if as_json else print_terminal)(table)
    if unfinished := [name for name, ending in endings.items() if ending.notes]:
        say("\n".join(f"{name}: {note}" for name in unfinished for note in endings[name].notes))
        resume = command_line("eval", "--resume", short_path(sweep.folder))
        say(f"Not complete: {', '.join(unfinished)}. To resume:\n{resume}")
    return signals.status or (0 if statuses == {"acceptable"} else 1)


async def _plan(sweep: Sweep, as_json: bool) -> int:
    """`--dry-run` of each variant in turn. A plan that an earlier variant has too is printed only once."""
    plans: dict[str, dict[str, Any]] = {}
    shared, status = Shared(sweep), 0
    for name, launch in sweep.launches.items():
        say(f"Variant {name}")
        try:
            plans[name] = {"sources": (plan := await dry_run(launch, shared=shared))}
        except (ConfigError, Unavailable) as error:
            say(f"{name}: error: {error}")
            plans[name], status = {"error": str(error)}, max(status, 2 if isinstance(error, ConfigError) else 1)
            continue
        if any("error" in source for source in plan.values()):
            status = 2
        if not as_json:
            first = next(other for other in plans if plans[other] == plans[name])
            print(inert(f"== {name}" + (f": the same plan and first prompts as {first}" if first != name else "")))
            if first == name:
                print_plan(plan)
                print()
    if as_json:
        print(json.dumps({"variants": plans}, indent=2))
    return status


def _same_command(sweep: Sweep) -> str:
    secrets = [secret for launch in sweep.launches.values() for secret in find_secrets(launch.config, os.environ)[1]]
    return f"{command_line('eval')} {public_command(sweep.first.command[1:], Redactor(secrets))}"
