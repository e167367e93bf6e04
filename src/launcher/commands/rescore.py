"""`rescore`: grade a run again, under changed code or options, without calling the model under test."""

import asyncio
import functools
import os
from collections import Counter
from collections.abc import Iterator
from typing import Any

from evalstream.errors import ConfigError
from evalstream.results.index import RunIndex
from evalstream.results.run import index_of
from evalstream.system.loop import run_loop
from launcher.attempt.attempt import Attempt, open_attempt
from launcher.attempt.run_folder import named_folder
from launcher.attempt.sources import Unavailable
from launcher.commands.run_arguments import read_run
from launcher.config.arguments import Arguments, Flag
from launcher.config.launch import Launch
from launcher.config.loader import Loader
from launcher.config.saved import check_restored, load_saved
from launcher.config.syntax import EVAL
from launcher.console.progress import show_warnings
from launcher.console.terminal_run import TerminalRun, without_secrets
from launcher.console.text import command_line, plural, say
from launcher.results.rescoring import RescoreRecorder, check_players
from orchestrator.client.secrets import REDACTED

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
        async with open_attempt(launch, _notify, open_recorder=functools.partial(RescoreRecorder, old)) as attempt:
            await _begin(attempt, old)
            summary = await terminal.play(attempt)
    except (Unavailable, asyncio.CancelledError) as error:
        return terminal.give_up(error, _again(launch))
    status = terminal.conclude(summary)
    for line in _what_changed(attempt):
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


async def _begin(attempt: Attempt, old: RunIndex) -> None:
    recorder = attempt.recorder
    assert isinstance(recorder, RescoreRecorder)
    try:
        check_players(attempt.sources, attempt.config.seed, old)
        owing = [source for source in attempt.sources if attempt.tally.source_tallies[source.name, None].owed]
        judges = [seat for source in owing for seat in source.seats.values() if seat.role == "judge"]
        if any(REDACTED in seat.client.model_dump_json() for seat in judges):
            check_restored(attempt.launch.layers)
        await attempt.begin(judges)
    except BaseException:
        if recorder.is_new and not attempt.folder.attempts():
            os.truncate(recorder.path, 0)  # it holds only copies, and a launch that is refused leaves no folder
        raise
    attempt.report("rescore", of=str(old.folder.path))


def _notify(line: str) -> None:
    if not line.startswith(("Model: ", "Resuming: 0 ")):  # neither holds for a rescore
        say(line)


def _what_changed(attempt: Attempt) -> Iterator[str]:
    recorder = attempt.recorder
    assert isinstance(recorder, RescoreRecorder)
    for name, source_tally in attempt.tally.at_step(None).items():
        found: Counter[str] = Counter()
        for task, row in source_tally.episodes.items():
            for rollout, cell in enumerate(row):
                before = recorder.before((name, None, task, rollout))
                if cell is None or cell.reward is None:
                    found[str(cell and cell.error)] += 1
                elif before is None or before.reward is None:
                    found["new"] += 1
                else:
                    change = cell.reward - before.reward
                    found["rose" if change > 0 else "fell" if change < 0 else "held"] += 1
        newly = f", {found['new']:,} had no score before" if found["new"] else ""
        yield f"{name}: {found['rose']:,} rewards rose, {found['fell']:,} fell, {found['held']:,} held{newly}"
        if count := found["PromptChanged"]:
            yield f"{name}: {plural(count, 'episode')} not scored, as a prompt has changed (PromptChanged)"
        if count := found["Unfinished"]:
            yield f"{name}: {plural(count, 'episode')} not scored, as the old run lacked a reply (Unfinished)"
        if source_tally.errors > found["PromptChanged"] + found["Unfinished"]:
            yield f"{name}: every error is in {attempt.folder.logs(attempt.number) / 'eval.log'}"


def _again(launch: Launch) -> str:
    words = [word for word in launch.command[2:] if word not in ("--clean", "--resume")]
    named = any(word.startswith("--run.name") for word in words)
    words += [*([] if named else ["--run.name", launch.config.run.name or ""]), "--resume"]
    runner = "uv run " * command_line("eval").startswith("uv ")  # `rescore` is no script of its own
    return f"{runner}evalstream rescore {without_secrets(launch, words)}"
