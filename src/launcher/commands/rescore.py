"""`rescore`: grade a run again, under changed code or options, without calling the model under test."""

import asyncio

from evalstream.errors import ConfigError
from evalstream.results.index import RunIndex
from evalstream.results.run import index_of
from evalstream.system.loop import run_loop
from launcher.attempt.sources import Unavailable
from launcher.config.checked_config import Launch
from launcher.config.rescore import load_rescore
from launcher.config.syntax import EVAL
from launcher.console.progress import show_warnings
from launcher.console.terminal_run import TerminalRun, without_secrets
from launcher.console.text import command_line, say
from launcher.results.rescoring import describe_changes, open_rescore
from launcher.results.selection import read_run

_HELP = """\
Usage: evalstream rescore RUN [TASKSET] [--run.name NEW] [@ CONFIG.toml ...] [FLAGS]

Replay a run under today's taskset code and the options that you give, into a new run beside it. The model under
test is never called, and its server need not be up. Judges are called where their request is new. RUN is not changed.

  evalstream rescore outputs/baseline --run.name fixed
  evalstream rescore baseline --run.name strict --env.taskset.strict
  evalstream rescore baseline --run.name second-opinion --env.judge.model other-judge

  RUN               A run folder, or the name of one in outputs/.
  TASKSET           One of the run's sources, to rescore only that; or a taskset to use in place of the run's.
  --run.name NEW    Default: RUN's name, with --rescored-<8 hex>.
  --resume          Go on with the rescore called NEW, still without the model under test.
  --clean           Delete NEW first.
  --json            Print the summary as JSON.

Any other flag of `eval` changes the run's saved config, except a player's model, sampling and limits.
An episode that needs a reply which RUN does not hold is an error: PromptChanged, or Unfinished if RUN never had it.

Exit status: 0 all scored; 1 episodes are owed; 2 bad usage or config; 130, 143 signals."""


def main(argv: list[str]) -> int:
    arguments = EVAL.parse(argv)
    if arguments.take("help") or not argv:
        print(_HELP)
        return 0 if argv else 2
    if not arguments.words:
        raise ConfigError("which run? As in `evalstream rescore outputs/baseline --run.name fixed`")
    as_json = bool(arguments.take("json"))
    old = index_of(read_run(arguments.words.pop(0)))
    launch = load_rescore(old, arguments, ["evalstream", "rescore", *argv])
    show_warnings()
    return run_loop(_run(old, launch, as_json))


async def _run(old: RunIndex, launch: Launch, as_json: bool) -> int:
    terminal = TerminalRun(launch, as_json)
    try:
        async with open_rescore(old, launch, say) as attempt:
            summary = await terminal.play(attempt)
    except (Unavailable, asyncio.CancelledError) as error:
        return terminal.give_up(error, _again(launch))
    status = terminal.conclude(summary)
    for line in describe_changes(attempt):
        say(line)
    errors = {kind for source in summary["sources"].values() for kind in source["error_types"]}
    if summary["stopped"]:
        say(f"Stopped: {summary['stopped']}")
    if errors & {"PromptChanged", "Unfinished"}:
        resume = command_line("eval", "--resume", str(attempt.folder.path))
        say(f"To call the model under test for what could not be replayed:\n{resume}")
    if summary["stopped"] or errors - {"PromptChanged", "Unfinished"}:
        say(f"To go on without the model under test:\n{_again(launch)}")
    return status


def _again(launch: Launch) -> str:
    words = [word for word in launch.command[2:] if word not in ("--clean", "--resume")]
    named = any(word.startswith("--run.name") for word in words)
    words += [*([] if named else ["--run.name", launch.config.run.name or ""]), "--resume"]
    return f"{command_line('rescore')} {without_secrets(launch, words)}"
