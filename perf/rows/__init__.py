"""What is measured, and what it must reach."""

from collections.abc import Callable, Iterator

from perf.bench import Bench
from perf.rows import concurrency, long_replies, size, speed, until
from perf.rows.figure import Figure

ROWS: dict[str, Callable[[Bench], Iterator[Figure]]] = {
    row.__name__: row
    for row in (
        speed.throughput,
        speed.launch,
        speed.saturation,
        long_replies.worked,
        size.scaling,
        long_replies.streaming,
        long_replies.token_ids,
        size.turns,
        size.rows,
        size.sources,
        size.images,
        concurrency.engine,
        concurrency.api,
        until.until_width,
        until.until_baseline,
    )
}
