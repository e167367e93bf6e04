"""`show`: a run's summary, a list of its episodes, or one transcript."""

import argparse
import json
import time

from evalstream.errors import ConfigError
from evalstream.results.episode_result import episode_id
from evalstream.results.run import Run, find_episode, index_of, select_tallies
from evalstream.results.summary import Summary, summarize_source
from evalstream.store.records import EpisodeKey
from launcher.commands.run_arguments import RUN_HELP, Parser, add_filters, choose, read_run
from launcher.console.results import figure, interval, print_results, print_table
from launcher.console.text import command_line, duration, inert, say
from launcher.console.transcript import TranscriptPrinter

_POLL_SECONDS = 0.25
_PROGRESS_SECONDS = 2.0
_FILTERS = ("status", "passed", "min_reward", "max_reward", "stop", "unparsed", "tag", "limit")

_EXAMPLES = """examples:
  evalstream show outputs/baseline
  evalstream show baseline --episodes --failed --limit 20
  evalstream show baseline gsm8k/3f2a/0 --follow"""


def main(argv: list[str]) -> int:
    parser = Parser("show", "Print a run's summary, or one episode's transcript. The run may be live.", _EXAMPLES)
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)
    parser.add_argument("episode", metavar="EPISODE", nargs="?", help="source/task/rollout, or any unique part of it")
    parser.add_argument("--episodes", action="store_true", help="list episodes; any filter below implies it")
    parser.add_argument("-f", "--follow", action="store_true", help="keep printing until the run or the episode ends")
    parser.add_argument("--json", action="store_true", help="print JSON; for a list, one episode a line")
    add_filters(parser)
    flags = parser.read(argv)
    listing = flags.episodes or any(getattr(flags, name) is not parser.get_default(name) for name in _FILTERS)
    if listing and flags.episode is not None:
        raise ConfigError("name one episode, or list them, but not both")
    run = read_run(flags.run)
    if flags.episode is not None:
        _show_episode(run, flags)
        return 0
    if flags.follow:
        _follow_run(run, flags.source)
    if listing:
        _list_episodes(run, flags)
    else:
        _show_summary(run, flags)
    return 0


def _show_summary(run: Run, flags: argparse.Namespace) -> None:
    source_tallies = select_tallies(run, flags.source, flags.step)
    step = max((step for _, step in source_tallies if step is not None), default=None)
    summary = run.summary if step is None else run.summary_at(step)
    summary["sources"] = {name: one for name, one in summary["sources"].items() if flags.source in (None, name)}
    if flags.json:
        print(json.dumps(summary, indent=2))
        return
    tally = index_of(run).tally
    seats = [seat for source in tally.plan.sources.values() for seat in source.seats.values()]
    models = ", ".join(dict.fromkeys(seat.model for seat in seats if seat.role == "policy"))
    print(inert(f"{run.name}: {models}, {run.status}\n"))
    if tally.plan.online and flags.step is None:
        rows = [
            _curve_row(name, at, summarize_source(source_tally)) for (name, at), source_tally in source_tallies.items()
        ]
        print_table(["source", "step", "score", "95% interval", "scored", "errors"], rows)
        print(f"\nAt step {step}:" if rows else "No checkpoint has been evaluated yet.")
    if summary["sources"]:
        print_results(summary)
    for change in summary["changes"]:
        print(inert(f"Mixed by --allow-changes: {change}"))
    if run.status in ("interrupted", "incomplete"):
        if summary["stopped"]:
            say(f"Stopped: {summary['stopped']}")
        say(f"To resume:\n{command_line('sft' if tally.plan.online else 'eval', '--resume', str(run.path))}")


def _curve_row(name: str, step: int | None, source: Summary) -> list[str]:
    reward, scored = source["reward"], f"{source['scored']}/{source['planned']}"
    return [name, str(step), figure(reward["mean"]), interval(reward["ci95"]), scored, str(source["errors"])]


def _follow_run(run: Run, source: str | None) -> None:
    told: dict[object, str] = {}
    while run.status == "running":
        for (name, step), source_tally in select_tallies(run, source, None).items():
            mean = figure(source_tally.reward_sum / source_tally.scored if source_tally.scored else None)
            line = f"{source_tally.scored}/{source_tally.plan.episodes} done, {source_tally.errors} errors, mean {mean}"
            if told.get((name, step)) != line:
                told[name, step] = line
                say(f"{name}{'' if step is None else f' at step {step}'}: {line}")
        until = time.monotonic() + _PROGRESS_SECONDS
        while time.monotonic() < until and run.status == "running":
            time.sleep(_POLL_SECONDS)
        run.refresh()
    run.refresh()


def _list_episodes(run: Run, flags: argparse.Namespace) -> None:
    rows = []
    for episode in choose(run, flags):
        if flags.json:
            print(json.dumps(episode.to_dict(conversations=False)))
            continue
        note = f"{episode.error['type']}: {episode.error['message']}" if episode.error else episode.answer or ""
        seconds = duration(episode.timing["seconds"]) if episode.timing else "-"
        stop = episode.stop if episode.status == "scored" else None
        rows.append([episode.id, episode.status, figure(episode.reward), stop or "-", seconds, note[:60]])
    if rows:
        print_table(["episode", "status", "reward", "stop", "time", "answer or error"], rows)
    elif not flags.json:
        say("No episode fits.")


def _show_episode(run: Run, flags: argparse.Namespace) -> None:
    key = find_episode(run, flags.episode, flags.source, flags.step)
    narrator = TranscriptPrinter()
    if not flags.json:
        print(inert(episode_id(key)))
    while True:
        live = run.status == "running"  # asked first, so that the last records are never missed
        run.refresh()
        transcript = index_of(run).transcript(key)
        if transcript.outcome is not None and not _counts(run, key):
            transcript.outcome = None
        for line in () if flags.json else narrator.tell(transcript, live):
            print(line, flush=True)
        if transcript.outcome is not None or not (live and flags.follow):
            break
        time.sleep(_POLL_SECONDS)
    if flags.json:
        print(json.dumps(run.episode(episode_id(key)).to_dict(), indent=2))
    elif transcript.outcome is None:
        print(f"\nThe episode has not {'finished' if index_of(run).offsets.get(key) else 'started'}.")


def _counts(run: Run, key: EpisodeKey) -> bool:
    """An outcome does not, once its task has been corrected or its step trained again."""
    source_tally = index_of(run).tally.source_tallies.get(key[:2])
    return source_tally is not None and any(source_tally.episodes.get(key[2], [])[key[3] : key[3] + 1])
