"""Opening a run for a command, and selecting its episodes by the command's filters."""

import argparse
import math
from collections.abc import Iterator
from itertools import islice

from evalstream.errors import ConfigError, nearest
from evalstream.results.episode_result import EpisodeResult
from evalstream.results.run import Run, index_of, open_run, select_tallies
from evalstream.store.identities import load_identities
from launcher.console.text import say, skipping_lines


def read_run(path: str) -> Run:
    """Open a run, and say which lines of its trace stream are damaged."""
    run = open_run(path)
    if damaged := index_of(run).reader.damaged:
        say(skipping_lines(damaged, f"{run.name}/traces.jsonl"))
        # A damaged line may have held the sources' identities, of which the folder has a copy.
        index_of(run).tally.identity |= load_identities(index_of(run).folder)
    return run


def select_episodes(run: Run, flags: argparse.Namespace, *, limited: bool = True) -> Iterator[EpisodeResult]:
    """The episodes that pass the filters. Raises ConfigError at once for an unknown source, step or tag."""
    tallies = select_tallies(run, flags.source, flags.step).values()
    known = {tag for tally in tallies for task in tally.plan.tasks for tag in task.tags} if flags.tag else set()
    for tag in set(flags.tag) - known:
        raise ConfigError(f"{run.name} has no tag {tag!r}; {nearest(tag, known)}")
    episodes = run.episodes(flags.source, flags.step, unfinished=flags.status == "unfinished")
    return islice((episode for episode in episodes if _matches(episode, flags)), flags.limit if limited else None)


def _matches(episode: EpisodeResult, flags: argparse.Namespace) -> bool:
    reward = math.nan if episode.reward is None else episode.reward
    return (
        flags.status in (None, episode.status)
        and flags.passed in (None, episode.passed)
        and (flags.min_reward is None or reward >= flags.min_reward)
        and (flags.max_reward is None or reward <= flags.max_reward)
        and (not flags.stop or (episode.status == "scored" and episode.stop in flags.stop))
        and (not flags.unparsed or episode.unparsed)
        and all(tag in episode.tags for tag in flags.tag)
    )
