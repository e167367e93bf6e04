"""Stores each of a prompt's token ids once: a turn records only those after the ones that it shares with its parent.

The ids stay JSON text throughout. A long conversation has 100,000 for each call, and making numbers of them would cost
more than all the rest of the call.
"""

import contextlib
import sys

import msgspec

from evalstream.store.records import Turn
from evalstream.system.json_values import dumps, loads
from orchestrator.episodes.dispatch import ModelRequest

_read_ids = msgspec.json.Decoder(list[int]).decode


def store_prompt_token_ids(turn: Turn, ids: bytes, parent: ModelRequest | None) -> None:
    """Set the turn's fields from `ids`, an unchecked JSON list."""
    listed, (before, count) = ids.replace(b" ", b"")[1:-1] + b",", _joined(parent)
    shared = listed.rfind(b",", 0, _common_length(listed, before)) + 1
    try:
        turn.prompt_token_ids = msgspec.Raw(dumps(_read_ids(b"[%s]" % listed[shared:-1])))
        turn.prompt_tokens_kept = count - before.count(b",", shared)
    except msgspec.DecodeError:  # not all are numbers, so commas may not be what separates them
        with contextlib.suppress(ValueError):
            turn.prompt_token_ids = msgspec.Raw(dumps(loads(ids)))


def _joined(request: ModelRequest | None) -> tuple[bytes, int]:
    """The ids of a request's whole prompt, each with a comma after it, and how many they are."""
    pieces, count, wanted = [b""], 0, sys.maxsize
    while wanted and request and request.turn:
        piece, kept = bytes(request.turn.prompt_token_ids)[1:-1], request.turn.prompt_tokens_kept
        if piece and wanted > kept:
            stored = request.stored_ids = request.stored_ids or piece.count(b",") + 1
            used = min(stored, wanted - kept)
            pieces.append(piece.rsplit(b",", stored - used)[0])
            count += used
        request, wanted = request.parent, min(wanted, kept)
    return b",".join(reversed(pieces)), count


def _common_length(one: bytes, other: bytes) -> int:
    """How many bytes the two begin with alike, by bisection."""
    low, high = 0, len(other)
    while low < high:
        middle = (low + high + 1) // 2
        if one.startswith(other[low:middle], low):
            low = middle
        else:
            high = middle - 1
    return low
