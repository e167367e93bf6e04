import asyncio
import re
from types import SimpleNamespace

import pytest

from evalstream.tasksets.synthetic.kuhn_poker import KuhnPoker, read_move


def play(position, cards, replies):
    """`cards` and `replies` are in the order of play."""
    unsaid = list(replies)

    async def say(prompt):
        return unsaid.pop(0)

    episode = SimpleNamespace(rng=SimpleNamespace(sample=lambda *_: cards), chat=lambda seat: SimpleNamespace(say=say))
    score = asyncio.run(KuhnPoker().run({"position": position}, episode))
    assert not unsaid and score.seats["agent"] == -score.seats["opponent"]
    return score.reward, score.seats["agent"], score.unparsed


@pytest.mark.parametrize(
    ("position", "cards", "replies", "outcome"),
    [
        ("first", "King Jack", "check check", (1, 1, False)),
        ("first", "Jack King", "bet fold", (1, 1, False)),  # a bluff is part of equilibrium play
        ("first", "Jack King", "bet call", (1, -2, False)),
        ("first", "Queen Jack", "bet call", (0, 2, False)),  # a mistake, though it won
        ("first", "Queen King", "check bet call", (1, -2, False)),
        ("first", "King Jack", "check bet fold", (0, -1, False)),
        ("second", "Queen King", "check check", (0, 1, False)),
        ("second", "Queen Jack", "bet call", (0, -2, False)),
        ("second", "Queen Jack", "bet fold", (1, -1, False)),
        ("first", "King Jack", "fold", (0, -1, True)),
        ("second", "Jack King", "bet raise", (0, -1, True)),
        ("first", "Jack King", "bet hmm", (1, 1, False)),
        # An opponent's illegal opening loses it the hand, but gives the agent no free point.
        ("second", "King Queen", "hmm bet fold", (0, 1, False)),
        ("second", "King Jack", "hmm check", (1, 1, False)),
        ("second", "King Jack", "hmm hmm", (0, 1, True)),
    ],
)
def test_a_hand_has_a_headline_for_the_play_and_chips_for_the_result(position, cards, replies, outcome):
    assert play(position, cards.split(), replies.split()) == outcome


@pytest.mark.parametrize(
    ("reply", "move"),
    [
        ("**Call**.", "call"),
        ("Call or fold?\nThey bet, so I fold\n", "fold"),
        ("call or fold", None),
        ("recall", None),
        ("**I call.**\n\nA King should never fold.", "call"),
    ],
)
def test_a_move_is_the_one_choice_that_is_declared_or_on_the_last_line(reply, move):
    assert read_move(reply, ("call", "fold")) == move


def test_each_seat_has_its_own_model_trace_and_reward_and_two_runs_meet_the_same_deals(ws, model, models):
    def soundly(request):
        king = "hold the King" in request.first
        return ("I call" if king else "I fold") if "call or fold" in request.last else "I bet" if king else "I check"

    def deals(name):
        return {(e["task"], e["rollout"]): tuple(e["info"]["cards"].values()) for e in ws.episodes(name)}

    model.script, rival = soundly, models(lambda request: "call" if "call or fold" in request.last else "bet", "rival")
    ws.eval("kuhn-poker", "-n", 12, "--env.opponent.model", "rival", "--env.opponent.client.base_url", rival.url)
    source = ws.source()
    assert source["reward"]["mean"] == 1
    assert source["seats"]["agent"]["reward"]["mean"] == -source["seats"]["opponent"]["reward"]["mean"]
    assert len({(turn["task"], turn["seat"], turn["trace"]) for turn in ws.records("turn")}) == 24
    assert all(len(re.findall("hold the", str(request.messages))) == 1 for request in model.requests + rival.requests)

    model.script = lambda request: "What is poker?"
    ws.eval("kuhn-poker", "-n", 12, name="lost")
    lost = ws.source("lost")
    assert (lost["reward"]["mean"], lost["unparsed"], lost["errors"]) == (0, 12, 0)
    assert deals("lost") == deals("run") and len(set(deals("run").values())) > 2
