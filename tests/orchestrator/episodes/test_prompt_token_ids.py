import json
import random

import pytest

from evalstream.dialects import chat
from evalstream.dialects.base import parse_body
from evalstream.store.records import Turn
from evalstream.system.json_values import dumps
from orchestrator.episodes.dispatch import ModelRequest
from orchestrator.episodes.prompt_token_ids import store_prompt_token_ids
from rig.model import completion


def new_turn():
    return Turn(0, "source", None, "task", 0, "id", 0, "seat", None, 0, [], "", 0, b"", None, 0)


def answered(turn, parent=None):
    return ModelRequest(None, None, parent, None, b"[]", ("", 0), turn=turn)


def stored(ids, parent, **layout):
    """The turn for a response with these ids."""
    body = json.dumps(completion("4") | {"prompt_token_ids": ids}, **layout).encode()
    turn, read = new_turn(), chat.read_reply(parse_body(body))
    assert read.reply.text == "4"
    if read.prompt_token_ids:
        store_prompt_token_ids(turn, read.prompt_token_ids, parent)
    return turn


@pytest.mark.parametrize("layout", [{}, {"separators": (",", ":")}])
@pytest.mark.parametrize("first", [[], list(range(2000))], ids=["short", "long"])
def test_a_turn_keeps_all_that_its_prompt_shares_with_its_parents(layout, first):
    draw, parent, before = random.Random(0), None, []
    for _ in range(100):
        # Templates drop the end of a prompt, or much more of it, and one id may begin with another's digits.
        ids = (before or first)[: max(0, len(before or first) - draw.choice([0, 0, 1, 2, 9]))]
        ids += draw.choices([1, 12, 123], k=draw.choice([0, 1, 7]))
        turn = stored(ids, parent, **layout)
        kept = next((at for at, one in enumerate(ids) if before[at : at + 1] != [one]), len(ids))
        assert (turn.prompt_tokens_kept, json.loads(bytes(turn.prompt_token_ids) or "[]")) == (kept, ids[kept:])
        parent, before = answered(turn, parent), ids


@pytest.mark.parametrize("ids", [list(range(2000)), [1, 2, None], [1, "a, b", [2, 3]], [1, "a, b" * 2000]])
def test_any_list_is_recorded_whole_and_on_one_line(ids):
    turn = stored(ids, answered(stored([1, "a, c"], None)), indent=1)
    assert b"\n" not in bytes(turn.prompt_token_ids)
    assert (turn.prompt_tokens_kept, json.loads(bytes(turn.prompt_token_ids))) == (0, ids)


LONG = list(range(2000))


@pytest.mark.parametrize(
    "body",
    [
        {"prompt_token_ids": LONG, "choices": [{"message": {}}]},
        {"choices": [{"prompt_token_ids": LONG}]},
        {"prompt_token_ids": None, "choices": [{"message": {"prompt_token_ids": LONG}}]},
        {"prompt_token_ids": [*LONG, [1], "]"]},
        [{"prompt_token_ids": LONG}],
    ],
)
def test_ids_that_are_left_unread_stay_where_they_were(body):
    assert json.loads(dumps(parse_body(dumps(body)))) == body


def test_a_malformed_list_costs_only_the_ids():
    body = dumps(completion("4") | {"prompt_token_ids": LONG}).replace(b"1999", b",")
    turn, read = new_turn(), chat.read_reply(parse_body(body))
    store_prompt_token_ids(turn, read.prompt_token_ids, None)
    assert (read.reply.text, bytes(turn.prompt_token_ids)) == ("4", b"")
