import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

from evalstream import Episode, Operational, Score, Taskset

CARDS = ("Jack", "Queen", "King")
RULES = (
    "We play Kuhn poker. The deck has a Jack, a Queen and a King, and the higher card wins. "
    "Each player has one card and has put in 1 chip. A bet or a call is 1 more."
)
# Moves so far -> the next player's choices, and for each card the move that no equilibrium makes (Kuhn, 1950).
DECISIONS: dict[tuple[str, ...], tuple[tuple[str, str], dict[str, str]]] = {
    (): (("check", "bet"), {"Queen": "bet"}),
    ("check",): (("check", "bet"), {"Queen": "bet", "King": "check"}),
    ("bet",): (("call", "fold"), {"Jack": "call", "King": "fold"}),
    ("check", "bet"): (("call", "fold"), {"Jack": "call", "King": "fold"}),
}


class KuhnPoker(Taskset):
    """Hands of three-card poker. One scores 1 if every move of the agent is legal and part of an equilibrium.

    Chips are each seat's reward, but not the headline: in self-play they average zero for any model.
    """

    version = 1
    seats = {"agent": "policy", "opponent": "opponent"}

    size: Operational[Annotated[int, Field(ge=1)]] = 48
    """How many hands. The agent opens every other one."""

    def tasks(self) -> Iterator[dict[str, Any]]:
        for hand in range(self.size):
            yield {"hand": hand, "position": "second" if hand % 2 else "first"}

    def tags(self, task: dict[str, Any]) -> dict[str, str]:
        return {"position": task["position"]}

    async def run(self, task: dict[str, Any], episode: Episode) -> Score:
        order = ["agent", "opponent"] if task["position"] == "first" else ["opponent", "agent"]
        cards = dict(zip(order, episode.rng.sample(CARDS, 2), strict=True))
        chats, stakes = {seat: episode.chat(seat) for seat in order}, dict.fromkeys(order, 1)
        moves: tuple[str, ...] = ()
        offenders, mistake = [], None
        while moves in DECISIONS:
            seat, (choices, mistakes) = order[len(moves) % 2], DECISIONS[moves]
            move = read_move(await chats[seat].say(prompt(cards[seat], moves, choices)), choices)
            if seat == "agent" and not mistake:
                sound = [choice for choice in choices if choice != mistakes.get(cards[seat])]
                gold = " or ".join(sound)
                if move not in sound:
                    when = f"after the opponent's {moves[-1]}" if moves else "as the first move"
                    mistake = f"{move or 'no legal move'} with the {cards[seat]} {when}; an equilibrium would {gold}"
            if move is None:
                offenders.append(seat)
                if moves or seat == "agent":
                    break
                move = "check"  # the hand is forfeit, but the agent has yet to make a move that can be graded
            stakes[seat] += move in ("bet", "call")
            moves += (move,)
        if offenders:
            loser = offenders[0]
        else:
            loser = seat if moves[-1] == "fold" else min(order, key=lambda seat: CARDS.index(cards[seat]))
        return Score(
            mistake is None,
            gold=gold,
            reason=mistake or "every move is part of an equilibrium",
            seats={seat: -stakes[loser] if seat == loser else stakes[loser] for seat in order},
            metrics={"legal": "agent" not in offenders},
            unparsed="agent" in offenders,
            info={"cards": cards, "moves": moves, "illegal": offenders},
        )


def prompt(card: str, moves: tuple[str, ...], choices: tuple[str, str]) -> str:
    opening = f"{RULES}\nYou hold the {card}. " if len(moves) < 2 else ""
    news = f"Your opponent {moves[-1]}s." if moves else "You act first."
    return f'{opening}{news} Choose one: {choices[0]} or {choices[1]}. Say "I {choices[0]}" or "I {choices[1]}".'


def read_move(reply: str, choices: tuple[str, str]) -> str | None:
    """The one choice that the reply declares, as in "I bet.", else the one that its last line names."""
    declaration = rf"(?:^|[.!:,] )i ({'|'.join(choices)})(?=[.!,]|\s*$| because\b)"
    if len(declared := set(re.findall(declaration, re.sub(r'[*_"“”]', "", reply.lower()), re.MULTILINE))) == 1:
        return str(declared.pop())
    named = set(re.findall(r"[a-z]+", reply.strip().rpartition("\n")[2].lower())).intersection(choices)
    return named.pop() if len(named) == 1 else None
