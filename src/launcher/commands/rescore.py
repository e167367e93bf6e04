"""`rescore`: grade a run again, under changed code or options, without calling the model under test."""

import asyncio
import os
from typing import Any

from evalstream.errors import ConfigError
from evalstream.results.index import RunIndex
from evalstream.results.run import index_of
from evalstream.system.loop import run_loop
from launcher.attempt.run_folder import named_folder
from launcher.attempt.sources import Unavailable
from launcher.commands.run_arguments import read_run
from launcher.config.arguments import Arguments, Flag
from launcher.config.launch import Launch
from launcher.config.loader import Loader
from launcher.config.saved import load_saved
from launcher.config.syntax import EVAL
from launcher.console.progress import show_warnings
from launcher.console.terminal_run import TerminalRun, without_secrets
from launcher.console.text import command_line, say
from launcher.results.rescoring import describe_changes, open_rescore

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
    launch = _configure(old, arguments, ["evalstream", "rescore", *argv])
    show_warnings()
    return run_loop(_run(old, launch, as_json))


def _configure(old: RunIndex, arguments: Arguments, command: list[str]) -> Launch:
    if old.tally.plan.online:
        raise ConfigError(f"{old.folder.path} holds the online evals of `sft`, which cannot be rescored")
    if not old.folder.attempts():
        raise ConfigError(f"{old.folder.path} has lost its configs/, without which it cannot be played again")
    if any(flag.key == "resume" and isinstance(flag.value, str) for flag in arguments.flags):
        raise ConfigError("here --resume takes no path; it goes on with the rescore that --run.name names")
    saved = load_saved(old.folder)
    path = old.folder.path.resolve()
    unnamed = f"{path.name[:160]}--rescored-{os.urandom(4).hex()}"
    saved.table.update(output_dir=str(path.parent), run={"name": unnamed})
    for key in ("budget", "warmup"):  # they were for the model's calls
        saved.table.pop(key, None)
    for source in (sources := saved.table["source"]):
        _name_models(source, old)
    known = {word for source in sources for word in (source.get("name"), source["env"]["taskset"]["id"])}
    if len(arguments.words) == 1 and arguments.words[0] not in known:
        arguments.flags.insert(0, Flag("TASKSET", "env.taskset.id", arguments.words.pop()))
    launch = Loader(EVAL, arguments).load_rescore(saved, command)
    if launch.config.resume and launch.config.run.name == unnamed:
        raise ConfigError("which rescore should --resume go on with? Give its --run.name")
    new = named_folder(launch.config)
    if new is None or new.path.resolve() == path or (new.path.exists() and new.path.samefile(path)):
        raise ConfigError("a rescore leaves the old run as it is; give the new one another --run.name")
    if launch.config.dry_run:
        raise ConfigError("--dry-run belongs to `eval`; a rescore calls no model under test as it is")
    return launch


def _name_models(source: dict[str, Any], old: RunIndex) -> None:
    """A seat that took whichever model its own endpoint listed must not need that endpoint now."""
    planned = old.tally.plan.sources.get(source.get("name", ""))
    for name, seat in planned.seats.items() if planned else ():
        own = source["env"].get(name, {})
        if seat.role != "judge" and own.get("client", {}).get("base_url"):
            own["model"] = seat.model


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
    runner = "uv run " * command_line("eval").startswith("uv ")  # `rescore` is no script of its own
    return f"{runner}evalstream rescore {without_secrets(launch, words)}"
