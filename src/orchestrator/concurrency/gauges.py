"""Reads an endpoint's load from the `/metrics` pages of vLLM, SGLang and llama.cpp."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from prometheus_client.parser import text_string_to_metric_families

from orchestrator.concurrency.controller import Load

_SIGNALS = {
    "vllm:kv_cache_usage_perc": "kv",
    "vllm:gpu_cache_usage_perc": "kv",
    "vllm:num_requests_running": "running",
    "vllm:num_requests_waiting": "waiting",
    "vllm:num_preemptions_total": "preemptions",
    "sglang:token_usage": "kv",
    "sglang:num_running_reqs": "running",
    "sglang:num_queue_reqs": "waiting",
    "sglang:num_retracted_requests_total": "preemptions",
    "llamacpp:kv_cache_usage_ratio": "kv",
    "llamacpp:requests_processing": "running",
    "llamacpp:requests_deferred": "waiting",
}
_NAMES = tuple(_SIGNALS)

# A replica may be too busy to answer, so its silence stops the cap from rising. After this long it is more likely
# gone, and its episodes have moved to those that do report.
_MISSED_SECONDS = 30.0


@dataclass(frozen=True)
class Page:
    """One server's figures, over all its engines."""

    running: float
    waiting: float
    kv: float | None
    preemptions: float
    """The count since the server started."""


def read_page(body: bytes) -> Page | None:
    """Parse a `/metrics` page. Returns None unless it has both the running and the waiting count."""
    found: dict[str, list[float]] = defaultdict(list)
    for line in body.decode("utf-8-sig", "replace").split("\n"):
        # Line by line: most of a page is histograms, which are slow to parse, and one bad line must not hide the rest.
        if not line.startswith(_NAMES):
            continue
        try:
            [sample] = [sample for family in text_string_to_metric_families(line) for sample in family.samples]
            value = float(sample.value)
        except (ValueError, IndexError, OverflowError):
            continue
        if sample.name in _SIGNALS and math.isfinite(value) and value >= 0:
            found[_SIGNALS[sample.name]].append(value)
    if not found["running"] or not found["waiting"]:
        return None
    # Only the ratio of the two sums is used, so it does no harm that SGLang can repeat both for each rank.
    return Page(sum(found["running"]), sum(found["waiting"]), max(found["kv"], default=None), sum(found["preemptions"]))


class Fleet:
    """An endpoint's replicas, from one poll to the next."""

    def __init__(self) -> None:
        self._last: dict[int, tuple[float, Page]] = {}

    @property
    def has_reported(self) -> bool:
        return bool(self._last)

    def load(self, now: float, pages: Mapping[int, Page]) -> Load | None:
        """Add up the pages of the replicas that answered, given by replica number. Returns None if none did."""
        # A counter that fell belongs to a server that restarted.
        preempted = sum(
            max(0, page.preemptions - self._last[replica][1].preemptions)
            for replica, page in pages.items()
            if replica in self._last
        )
        self._last |= {replica: (now, page) for replica, page in pages.items()}
        if not pages:
            return None
        return Load(
            sum(page.running for page in pages.values()),
            sum(page.waiting for page in pages.values()),
            max((page.kv for page in pages.values() if page.kv is not None), default=None),
            preempted,
            any(replica not in pages and now < seen + _MISSED_SECONDS for replica, (seen, _) in self._last.items()),
        )
