"""`eval`: evaluate a model on one or more environments."""

import asyncio
import json

from evalstream.results.summary import Summary
from evalstream.system.loop import run_loop
from launcher.attempt.attempt import Attempt, open_eval
from launcher.attempt.sources import Unavailable
from launcher.config.checked_config import Launch
from launcher.config.loader import Loader
from launcher.config.sweep import load_sweep
from launcher.config.syntax import EVAL
from launcher.console.dashboard_link import show_dashboard_link
from launcher.console.owed import explain_what_is_owed
from launcher.console.progress import show_warnings
from launcher.console.terminal_run import TerminalRun, same_command
from launcher.console.text import command_line, say, short_path


def main(argv: list[str]) -> int:
    arguments = EVAL.parse(argv)
    if arguments.take("help") or not argv:
        from launcher.commands.eval_help import print_help

        print_help(arguments)
        return 0 if argv else 2
    as_json = bool(arguments.take("json"))
    loader, command = Loader(EVAL, arguments), ["eval", *argv]
    show_warnings()
    if sweep := load_sweep(loader, command):
        from launcher.sweep.command import run_sweep

        return run_loop(run_sweep(sweep, as_json))
    return run_loop(_run(loader.load_eval(command), as_json))


async def _run(launch: Launch, as_json: bool) -> int:
    terminal = TerminalRun(launch, as_json)
    try:
        if launch.config.dry_run:
            return await _dry_run(launch, as_json)
        async with open_eval(launch, say) as attempt:
            if launch.config.dashboard:
                show_dashboard_link(attempt.folder)
            summary = await terminal.play(attempt)
    except (Unavailable, asyncio.CancelledError) as error:
        return terminal.give_up(error, same_command(launch))
    status = terminal.conclude(summary)
    if summary["status"] != "complete":
        _say_what_is_owed(attempt, summary)
    return status


async def _dry_run(launch: Launch, as_json: bool) -> int:
    from launcher.attempt.dry_run import dry_run, print_plan

    plan = await dry_run(launch)
    if as_json:
        print(json.dumps({"sources": plan}, indent=2))
    else:
        print_plan(plan)
    return 2 if any("error" in source for source in plan.values()) else 0


def _say_what_is_owed(attempt: Attempt, summary: Summary) -> None:
    for line in explain_what_is_owed(attempt, summary):
        say(line)
    tallies = attempt.tally.at_step(None).values()
    owed = sum(tally.owed for tally in tallies)
    resume = command_line("eval", "--resume", short_path(attempt.folder.path))
    if not attempt.stop_reason and 0 < sum(len(one.recurring) for one in tallies) == sum(one.errors for one in tallies):
        say(f"Episodes still owed: {owed:,}. Their errors will recur. To draw new replies:\n{resume} --redo error")
    else:
        say(f"Episodes still owed: {owed:,}. To resume:\n{resume}")
