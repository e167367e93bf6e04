"""`eval`: evaluate a model on one or more environments."""

import asyncio
import json
from pathlib import Path

from evalstream.system.loop import run_loop
from launcher.attempt.attempt import Attempt, open_attempt
from launcher.attempt.sources import Unavailable
from launcher.config.launch import Launch
from launcher.config.loader import load_eval
from launcher.config.syntax import EVAL
from launcher.console.dashboard_link import show_dashboard_link
from launcher.console.progress import show_warnings
from launcher.console.terminal_run import TerminalRun, without_secrets
from launcher.console.text import command_line, say


def main(argv: list[str]) -> int:
    arguments = EVAL.parse(argv)
    if arguments.take("help") or not argv:
        from launcher.commands.eval_help import print_help

        print_help(arguments)
        return 0 if argv else 2
    as_json = bool(arguments.take("json"))
    launch = load_eval(arguments, ["eval", *argv])
    show_warnings()
    return run_loop(_run(launch, as_json))


async def _run(launch: Launch, as_json: bool) -> int:
    terminal = TerminalRun(launch, as_json)
    try:
        if launch.config.dry_run:
            return await _dry_run(launch, as_json)
        async with open_attempt(launch, say) as attempt:
            await attempt.begin()
            if launch.config.dashboard:
                show_dashboard_link(attempt.folder)
            summary = await terminal.play(attempt)
    except (Unavailable, asyncio.CancelledError) as error:
        return terminal.give_up(error, _same_command(launch))
    status = terminal.conclude(summary)
    if summary["status"] != "complete":
        _say_what_is_owed(attempt, summary["stopped"])
    return status


async def _dry_run(launch: Launch, as_json: bool) -> int:
    from launcher.attempt.dry_run import dry_run, print_plan

    plan = await dry_run(launch)
    if as_json:
        print(json.dumps({"sources": plan}, indent=2))
    else:
        print_plan(plan)
    return 2 if any("error" in source for source in plan.values()) else 0


def _say_what_is_owed(attempt: Attempt, stopped: str | None) -> None:
    source_tallies = attempt.tally.at_step(None)
    for name, source_tally in source_tallies.items():
        if (
            source_tally.errors
            and source_tally.last_error
            and not (stopped and stopped[-60:] in source_tally.last_error)
        ):
            say(f"{name}: the last error was {source_tally.last_error:.1000}")
    if any(source_tally.errors for source_tally in source_tallies.values()):
        say(f"Every error is in {attempt.folder.logs(attempt.number) / 'eval.log'}")
    if stopped:
        say(f"Stopped: {stopped}")
    path = attempt.folder.path
    shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    owed = sum(source_tally.owed for source_tally in source_tallies.values())
    say(f"Episodes still owed: {owed:,}. To resume:\n{command_line('eval', '--resume', str(shown))}")


def _same_command(launch: Launch) -> str:
    again = [] if launch.config.resume or launch.config.clean or launch.config.dry_run else ["--resume"]
    return f"{command_line('eval')} {without_secrets(launch, [*launch.command[1:], *again])}"
