"""Stores each of a prompt's token ids once: a turn records only those after the ones that it shares with its parent.

The ids stay JSON text throughout. A long conversation has 100,000 for each call, and making numbers of them would cost
more than all the rest of the call.
"""

import contextlib
from collections.abc import Iterable

import msgspec

from evalstream.store.records import Turn
from evalstream.system.json_values import dumps, loads

_read_ids = msgspec.json.Decoder(list[int]).decode


def store_prompt_token_ids(turn: Turn, ids: bytes, ancestors: Iterable[Turn]) -> None:
    """Set the turn's fields from `ids`, an unchecked JSON list. `ancestors` begin with its parent."""
    listed, before = ids.replace(b" ", b"")[1:-1] + b",", _joined(ancestors)
    shared = listed.rfind(b",", 0, _common_length(listed, before)) + 1
    try:
        turn.prompt_token_ids = msgspec.Raw(dumps(_read_ids(b"[%s]" % listed[shared:-1])))
        turn.prompt_tokens_kept = listed.count(b",", 0, shared)
    except msgspec.DecodeError:  # not all are numbers, so commas may not be what separates them
        with contextlib.suppress(ValueError):
            turn.prompt_token_ids = msgspec.Raw(dumps(loads(ids)))


def _joined(turns: Iterable[Turn]) -> bytes:
    """The ids of the first turn's whole prompt, each with a comma after it."""
    pieces, wanted = [b""], None
    for turn in turns:
        piece, kept = bytes(turn.prompt_token_ids)[1:-1], turn.prompt_tokens_kept
        if wanted is None or wanted > kept:
            if piece:
                unwanted = 0 if wanted is None else kept + piece.count(b",") + 1 - wanted
                pieces.append(piece.rsplit(b",", unwanted)[0])
            wanted = kept
        if not wanted:
            break
    return b",".join(reversed(pieces))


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
