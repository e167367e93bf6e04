"""What a call costs: at the prices in the config, or by estimate at its provider's list prices."""

import importlib.util
from collections.abc import Callable

from evalstream.config.client import Prices
from evalstream.messages import Usage

Pricing = Callable[[Usage], float | None]


def cost_at(prices: Prices, usage: Usage) -> float | None:
    """None if the server did not count the tokens."""
    if usage.prompt_tokens is None or usage.completion_tokens is None:
        return None
    cost = usage.prompt_tokens * prices.input + usage.completion_tokens * prices.output
    for tokens, price in ((usage.cached_tokens, prices.cached_input), (usage.cache_write_tokens, prices.cache_write)):
        if tokens and price is not None:
            cost += tokens * (price - prices.input)
    return cost / 1e6


def has_price_lists() -> bool:
    return importlib.util.find_spec("genai_prices") is not None


def list_pricing(price_list: str | None, model: str) -> Pricing | None:
    """Price calls in US dollars from the lists that ship with genai-prices. None if it, or the model, is missing."""
    if price_list is None or not has_price_lists():
        return None
    import genai_prices  # it fetches newer prices only for a program that starts its UpdatePrices, as we never do

    def estimate(usage: Usage) -> float | None:
        if usage.prompt_tokens is None or usage.completion_tokens is None:
            return None
        try:
            counts = genai_prices.Usage(
                input_tokens=usage.prompt_tokens,
                output_tokens=usage.completion_tokens,
                cache_read_tokens=usage.cached_tokens or 0,
                cache_write_tokens=usage.cache_write_tokens or 0,
            )
            return float(genai_prices.calc_price(counts, model, provider_id=price_list).total_price)
        except (LookupError, ValueError):  # an unknown model, or counts that contradict each other
            return None

    return None if estimate(Usage(1, 1)) is None else estimate
