"""Chooses and labels the rows of training data: conversations, or preference pairs in TRL's format."""

import argparse
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from evalstream.results.episode_result import EpisodeResult
from evalstream.system.json_values import digest

Row = dict[str, Any]
Chat = tuple[EpisodeResult, Row]
"""One conversation as `messages` and `tools`, with its episode."""


def training_rows(chats: Iterable[Chat], kind: str, flags: argparse.Namespace, dropped: Counter[str]) -> Iterator[Row]:
    """`dropped` counts the rows that are left out, by cause."""
    seen: set[str] = set()
    for _, of_task in itertools.groupby(chats, lambda chat: (chat[0].source, chat[0].step, chat[0].task)):
        kept = 0
        for row, episodes in _pairs(of_task) if kind == "preference" else _conversations(of_task):
            if flags.dedupe and (name := digest(_without_call_ids(row))) in seen:
                dropped["as duplicates"] += 1
            elif kept == flags.max_per_task:
                dropped["over --max-per-task"] += 1
            else:
                kept += 1
                if flags.dedupe:
                    seen.add(name)
                for prefix, episode in episodes.items():
                    row |= {f"{prefix}id": episode.id} if flags.with_ids else {}
                    row |= {f"{prefix}reward": episode.reward} if flags.with_rewards else {}
                yield row


def _conversations(chats: Iterable[Chat]) -> Iterator[tuple[Row, dict[str, EpisodeResult]]]:
    return ((row, {"": episode}) for episode, row in chats)


def _pairs(chats: Iterable[Chat]) -> Iterator[tuple[Row, dict[str, EpisodeResult]]]:
    """Pair a task's best rollout with its worst, the next best with the next worst, and so on while rewards differ."""
    by_opening: dict[str, list[Chat]] = {}
    for episode, row in chats:
        if episode.reward is not None:
            by_opening.setdefault(digest([_opening(row), row.get("tools")]), []).append((episode, row))
    for rivals in by_opening.values():
        rivals.sort(key=lambda chat: -(chat[0].reward or 0.0))
        for (better, chosen), (worse, rejected) in zip(rivals[: len(rivals) // 2], reversed(rivals), strict=False):
            both = chosen["messages"], rejected["messages"]
            fork = next((at for at, (one, other) in enumerate(zip(*both, strict=False)) if one != other), None)
            # Only where the model's own reply is the first difference is the reward a preference between replies.
            if better.reward != worse.reward and fork and all(side[fork]["role"] == "assistant" for side in both):
                row = {"prompt": both[0][:fork], "chosen": both[0][fork:], "rejected": both[1][fork:]}
                tools = {"tools": chosen["tools"]} if "tools" in chosen else {}
                yield row | tools, {"chosen_": better, "rejected_": worse}


def _opening(row: Row) -> list[Row]:
    return list(itertools.takewhile(lambda message: message["role"] != "assistant", row["messages"]))


def _without_call_ids(row: Row) -> Row:
    """A server draws the ids of tool calls at random, so they must not tell two rows apart."""

    def stripped(message: Row) -> Row:
        calls = [call["function"] for call in message.get("tool_calls") or ()]
        return message | {"tool_call_id": None, "tool_calls": calls}

    return {name: value if name == "tools" else list(map(stripped, value)) for name, value in row.items()}
