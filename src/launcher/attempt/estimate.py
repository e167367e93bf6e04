"""What a source is likely to use and cost, from a few of its first requests. No I/O."""

from collections.abc import Iterator, Sequence
from typing import Any

from evalstream.messages import Usage, text_of
from evalstream.system.json_values import loads
from evalstream.wire.messages import Ask
from launcher.console.text import plural
from orchestrator.client.prices import cost_at, has_price_lists, list_pricing
from orchestrator.models.providers import provider_of
from orchestrator.models.seats import Seat

_BYTES_PER_TOKEN = 4
_TOKENS_PER_MESSAGE = 4  # what a chat template adds


def estimate(asks: Sequence[Ask], seat: Seat, episodes: int) -> dict[str, Any]:
    """Scale some episodes' first requests, all to this seat, up to every episode.

    The worst case has every reply reach the cap, in as many calls as `max_turns` allows, or else in one.
    """
    prompt = round(sum(map(_count_tokens, asks)) / len(asks))
    caps = [_cap_of(ask, seat) for ask in asks]
    cap, turns = max(filter(None, caps)) if all(caps) else None, seat.config.max_turns or 1
    prices, price_list = seat.client.prices, provider_of(seat.client).price_list
    pricing = (lambda usage: cost_at(prices, usage)) if prices else list_pricing(price_list, seat.model)
    worst = None
    if pricing and cap:
        # Each call sends the earlier replies again. The middle one is of the mean size.
        worst = (pricing(Usage(prompt + cap * (turns - 1) // 2, cap)) or 0) * turns * episodes
    return {
        "prompt_tokens": prompt * episodes,
        "sampled": len(asks),
        "cap": cap,
        "calls_per_episode": turns,
        "worst_cost": worst,
        "prices": "config" if prices else "list" if pricing else "uninstalled" if _lacks_lists(price_list) else None,
    }


def describe_estimate(figures: dict[str, Any]) -> Iterator[str]:
    yield (
        f"about {figures['prompt_tokens']:,} prompt tokens in the episodes' first calls "
        f"(from {plural(figures['sampled'], 'task')})"
    )
    if (worst := figures["worst_cost"]) is not None:
        digits = f"{worst:,.2f}" if worst >= 0.1 else f"{worst:.2g}"
        cost = f"${digits} at list prices" if figures["prices"] == "list" else f"{digits} at client.prices"
        calls = plural(figures["calls_per_episode"], "call")
        yield f"cost at worst {cost}, for {calls} an episode with replies of {figures['cap']:,} tokens"
    elif figures["prices"] == "uninstalled":
        yield "for its cost, install evalstream[prices] or set client.prices"
    elif figures["prices"]:
        yield "nothing bounds its cost: set sampling.max_completion_tokens"


def _lacks_lists(price_list: str | None) -> bool:
    return price_list is not None and not has_price_lists()


def _count_tokens(ask: Ask) -> float:
    texts = [
        text_of(message.get("content")) + continuation
        for message in map(loads, ask.messages)
        for continuation in message.get("continuations", [""])  # a likelihood sends its context once for each
    ]
    return (len("".join(texts).encode()) + len(ask.tools or b"")) / _BYTES_PER_TOKEN + _TOKENS_PER_MESSAGE * len(texts)


def _cap_of(ask: Ask, seat: Seat) -> int | None:
    if ask.messages and (scored := loads(ask.messages[-1]).get("continuations")):
        return len(scored)  # the server writes one token after each
    own = loads(ask.options or b"{}").get("sampling", {})
    cap = seat.sampling.max_completion_tokens or own.get("max_completion_tokens") or own.get("max_tokens")
    return cap if isinstance(cap, int) else None
