"""A call's cost at configured prices, its estimate at list prices, and the estimate of a dry run."""

import csv
import json

import pytest

from evalstream.config.client import Prices
from evalstream.messages import Usage
from orchestrator.client.prices import cost_at, list_pricing
from orchestrator.models.provider_table import PROVIDERS
from rig.model import completion

USAGE = Usage(1000, 100, cached_tokens=200, cache_write_tokens=300)


def test_cache_reads_and_writes_have_their_own_prices_or_else_the_input_price():
    assert cost_at(Prices(input=2, output=10), USAGE) == pytest.approx(3000e-6)
    full = Prices(input=2, output=10, cached_input=0, cache_write=3)
    assert cost_at(full, USAGE) == pytest.approx((500 * 2 + 300 * 3 + 100 * 10) / 1e6)
    assert cost_at(full, Usage(prompt_tokens=5)) is None


def test_list_prices_are_for_known_models_at_hosted_providers():
    snapshots = pytest.importorskip("genai_prices.data_snapshot")
    known = {provider.id for provider in snapshots.get_snapshot().providers}
    assert {row.price_list for row in PROVIDERS.values()} - known == {None}
    pricing = list_pricing("anthropic", "claude-sonnet-4-5")
    assert pricing(USAGE) == pytest.approx((500 * 3 + 200 * 0.3 + 300 * 3.75 + 100 * 15) / 1e6)
    assert pricing(Usage()) is None
    assert pricing(Usage(1, 1, cached_tokens=9)) is None
    assert list_pricing("anthropic", "my-own-model") is None
    assert list_pricing(PROVIDERS["vllm"].price_list, "claude-sonnet-4-5") is None


@pytest.mark.slow
def test_an_estimate_is_kept_apart_from_cost_and_budget(ws, model):
    pytest.importorskip("genai_prices")
    model.listing, model.script = [{"id": "gpt-4o-mini"}], lambda request: completion("1", usage=(1000, 1000))
    arguments = "arithmetic", "-n", "2", "--client.provider", "openai", "--client.api", "chat"
    done = ws.eval(*arguments)
    usage = ws.source()["usage"]
    assert (usage["cost"], usage["estimated_cost"]) == (None, pytest.approx(2 * (0.15 + 0.6) / 1000))
    rows = csv.DictReader(ws.in_process("export", "run", "--format", "csv").out.splitlines())
    assert sum(float(row["estimated_cost"]) for row in rows) == pytest.approx(usage["estimated_cost"])
    assert "about $0.0015 at list prices" in done.out
    assert "reports no cost" in ws.eval(*arguments, "-c", "1", "--budget.max_cost", "5", name="b", status=1).err


def test_a_dry_run_estimates_tokens_and_the_worst_cost_where_there_is_a_cap(ws, model):
    own = ws.taskset("""
        class Own(Taskset):
            def tasks(self):
                return ["abcd" * 96, "abcd" * 296]
            async def run(self, task, episode):
                await episode.chat().say(task)
        """)
    arguments = own, "--dry-run", "-r", "5", "--client.prices.input", "1000", "--client.prices.output", "2000"
    printed = ws.eval(*arguments).out
    assert "about 2,000 prompt tokens" in printed
    assert "nothing bounds its cost" in printed
    more = "--sampling.max_completion_tokens", "50", "--env.agent.max_turns", "3", "--json"
    found = json.loads(ws.eval(*arguments, *more).out)
    [source] = found.get("sources", found).values()
    assert source["estimate"]["worst_cost"] == pytest.approx(10 * ((200 + 250 + 300) * 1000 + 150 * 2000) / 1e6)
    assert not model.requests
