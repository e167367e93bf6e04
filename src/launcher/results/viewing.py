"""What `show` prints: a run's summary, its progress, a list of its episodes, or one transcript."""

import argparse
import json
import time

from evalstream.messages import text_of
from evalstream.results.episode_result import EpisodeResult, episode_id
from evalstream.results.run import Run, find_episode, index_of, select_tallies
from evalstream.results.summary import Summary, summarize_source
from evalstream.store.records import EpisodeKey
from launcher.console.results import figure, interval, print_results, print_table
from launcher.console.text import command_line, duration, inert, say
from launcher.console.transcript import TranscriptPrinter, task_lines
from launcher.results.selection import select_episodes

_POLL_SECONDS = 0.25
_PROGRESS_SECONDS = 2.0


def show_summary(run: Run, flags: argparse.Namespace) -> None:
    tallies = select_tallies(run, flags.source, flags.step)
    step = max((step for _, step in tallies if step is not None), default=None)
    summary = run.summary if step is None else run.summary_at(step)
    summary["sources"] = {name: one for name, one in summary["sources"].items() if flags.source in (None, name)}
    if flags.json:
        print(json.dumps(summary, indent=2))
        return
    tally = index_of(run).tally
    print(inert(f"{run.name}: {', '.join(tally.plan.policies)}, {run.status}\n"))
    if tally.plan.online and flags.step is None:
        rows = [_curve_row(name, at, summarize_source(one)) for (name, at), one in tallies.items()]
        print_table(["source", "step", "score", "95% interval", "scored", "errors"], rows)
        print(f"\nAt step {step}:" if rows else "No checkpoint has been evaluated yet.")
    if summary["sources"]:
        print_results(summary, run.path)
    if run.status in ("interrupted", "incomplete"):
        if summary["stopped"]:
            say(f"Stopped: {summary['stopped']}")
        say(f"To resume:\n{command_line('sft' if tally.plan.online else 'eval', '--resume', str(run.path))}")


def _curve_row(name: str, step: int | None, source: Summary) -> list[str]:
    reward, scored = source["reward"], f"{source['scored']}/{source['planned']}"
    return [name, str(step), figure(reward["mean"]), interval(reward["ci95"]), scored, str(source["errors"])]


def follow_run(run: Run, source: str | None) -> None:
    printed: dict[object, str] = {}
    while run.status == "running":
        for (name, step), tally in select_tallies(run, source, None).items():
            mean = figure(tally.running_mean)
            line = f"{tally.scored}/{tally.plan.episodes} done, {tally.errors} errors, mean {mean}"
            if printed.get((name, step)) != line:
                printed[name, step] = line
                say(f"{name}{'' if step is None else f' at step {step}'}: {line}")
        until = time.monotonic() + _PROGRESS_SECONDS
        while time.monotonic() < until and run.status == "running":
            time.sleep(_POLL_SECONDS)
        run.refresh()
    run.refresh()


def list_episodes(run: Run, flags: argparse.Namespace) -> None:
    rows = []
    for episode in select_episodes(run, flags):
        if flags.json:
            print(json.dumps(episode.to_dict(conversations=False)))
            continue
        note = f"{episode.error['type']}: {episode.error['message']}" if episode.error else episode.answer or ""
        seconds = duration(episode.timing["seconds"]) if episode.timing else "-"
        stop = episode.stop if episode.status == "scored" else None
        rows.append(
            [
                episode.id,
                episode.status,
                figure(episode.reward),
                stop or "-",
                seconds,
                note[:60],
                *_gold_and_ending(episode),
            ]
        )
    if rows:
        print_table(["episode", "status", "reward", "stop", "time", "answer or error", "gold", "end of reply"], rows)
    elif not flags.json:
        say("No episode fits.")


def _gold_and_ending(episode: EpisodeResult) -> list[str]:
    reply = " ".join(text_of(episode.messages[-1].get("content")).split()) if episode.messages else ""
    return [(episode.gold or "")[:30], reply if len(reply) <= 50 else f"...{reply[-47:]}"]


def show_episode(run: Run, flags: argparse.Namespace) -> None:
    key = find_episode(run, flags.episode, flags.source, flags.step)
    printer = TranscriptPrinter()
    if not flags.json:
        print(inert(episode_id(key)))
    while True:
        live = run.status == "running"  # asked first, so that the last records are never missed
        run.refresh()
        transcript = index_of(run).transcript(key)
        if transcript.outcome is not None and not _is_current(run, key):
            transcript.outcome = None
        for line in () if flags.json else printer.new_lines(transcript, live):
            print(line, flush=True)
        if transcript.outcome is not None or not (live and flags.follow):
            break
        time.sleep(_POLL_SECONDS)
    episode = run.episode(episode_id(key))
    if flags.json:
        print(json.dumps(episode.to_dict() | {"data": episode.data}, indent=2))
    elif transcript.outcome is None:
        print(f"\nThe episode has not {'finished' if index_of(run).offsets.get(key) else 'started'}.")
    elif episode.data is not None:
        print(*task_lines(episode.data), sep="\n")


def _is_current(run: Run, key: EpisodeKey) -> bool:
    """Whether an episode's outcome still counts: not once its task has been corrected or its step trained again."""
    tally = index_of(run).tally.source_tallies.get(key[:2])
    return tally is not None and any(tally.episodes.get(key[2], [])[key[3] : key[3] + 1])
