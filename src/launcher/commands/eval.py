"""`eval`: evaluate a model on one or more environments."""

import asyncio
import json
import os
from pathlib import Path

from launcher.attempt import Attempt, open_attempt
from launcher.config import eval_flags
from launcher.config.launch import Launch
from launcher.config.saved import public_command
from launcher.console.progress import Progress, show_progress, show_warnings
from launcher.console.results import print_results
from launcher.console.text import command_line, say
from launcher.dashboard_link import show_dashboard_link
from launcher.evaluation import is_acceptable, play
from launcher.signals import Signals
from launcher.sources import Unavailable
from orchestrator.client.secrets import Redactor
from orchestrator.seats import find_secrets


def main(argv: list[str]) -> int:
    arguments = eval_flags.parse(argv)
    if arguments.take("help") or not argv:
        from launcher.commands.eval_help import print_help

        print_help(arguments)
        return 0 if argv else 2
    as_json = bool(arguments.take("json"))
    launch = eval_flags.load(arguments, ["eval", *argv])
    show_warnings()
    return asyncio.run(_run(launch, as_json))


async def _run(launch: Launch, as_json: bool) -> int:
    signals = Signals()
    try:
        if launch.config.dry_run:
            return await _dry_run(launch, as_json)
        async with open_attempt(launch, say) as attempt:
            await attempt.begin()
            if launch.config.dashboard:
                show_dashboard_link(attempt.folder)
            signals.stop = attempt.orchestrator.stop
            progress = Progress(attempt.tally.at_step(None), attempt.orchestrator.admission.in_flight)
            async with show_progress(progress, launch.config.log.interval):
                summary = await play(attempt)
    except (Unavailable, asyncio.CancelledError) as error:
        say(f"error: {error}" if isinstance(error, Unavailable) else "Interrupted while starting.")
        say(f"No model was called. To try again:\n{_same_command(launch)}")
        return signals.status or 1
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        print_results(summary)
    if summary["status"] == "complete":
        return signals.status or 0
    _say_what_is_owed(attempt, summary["stopped"])
    return signals.status or (0 if is_acceptable(summary, launch.config.max_error_rate) else 1)


async def _dry_run(launch: Launch, as_json: bool) -> int:
    from launcher.dry_run import dry_run, print_plan

    plan = await dry_run(launch)
    if as_json:
        print(json.dumps({"sources": plan}, indent=2))
    else:
        print_plan(plan)
    return 2 if any("error" in source for source in plan.values()) else 0


def _say_what_is_owed(attempt: Attempt, stopped: str | None) -> None:
    sheets = attempt.tally.at_step(None)
    for name, sheet in sheets.items():
        if sheet.errors and sheet.last_error and not (stopped and stopped[-60:] in sheet.last_error):
            say(f"{name}: the last error was {sheet.last_error:.1000}")
    if any(sheet.errors for sheet in sheets.values()):
        say(f"Every error is in {attempt.folder.logs(attempt.number) / 'eval.log'}")
    if stopped:
        say(f"Stopped: {stopped}")
    path = attempt.folder.path
    shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    owed = sum(sheet.owed for sheet in sheets.values())
    say(f"Episodes still owed: {owed:,}. To resume:\n{command_line('eval', '--resume', str(shown))}")


def _same_command(launch: Launch) -> str:
    redact = Redactor(find_secrets(launch.config, os.environ)[1])
    again = [] if launch.config.resume or launch.config.clean or launch.config.dry_run else ["--resume"]
    return f"{command_line('eval')} {public_command([*launch.command[1:], *again], redact)}"
