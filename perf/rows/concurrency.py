"""The adaptive cap against the best fixed one."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from perf.bench import Bench
from perf.measure import Invalid
from perf.rows.figure import Figure
from perf.work import Work


def engine(bench: Bench) -> Iterator[Figure]:
    tasks = bench.size(6_000)
    server = {"blocks": 2400, "halve_after": tasks // 2}
    # In virtual time, the best fixed cap is 96 and gets 87 replies a second.
    yield _against_fixed_caps(bench, "an engine that halves", tasks, (64, 96, 256), 87, engine=server)


def api(bench: Bench) -> Iterator[Figure]:
    # The rate times the latency is 40. Above the burst of 50, a fixed cap gets half the rate and would only add time.
    server = {"rate": 100, "burst": 50, "latency": 0.4}
    yield _against_fixed_caps(bench, "a rate-limited API", bench.size(10_000), (40, 42, 44), 100, api=server)


def _against_fixed_caps(
    bench: Bench, name: str, tasks: int, caps: Sequence[int], possible: float, **server: Any
) -> Figure:
    """Each run has a server of its own and mostly waits for it, so two run at once. More would slow each other."""

    def rate(work: Work) -> float:
        served = bench.run(bench.ours, work, **server).served
        return tasks / (served.last_reply - served.first_call)

    bench.warm(bench.ours)
    works = [Work(tasks, 256, least_in_flight=8), *(Work(tasks, cap) for cap in caps)]
    with ThreadPoolExecutor(2) as pool:
        adaptive, *fixed = pool.map(rate, works)
    each = ", ".join(f"{cap}: {found:.1f}" for cap, found in zip(caps, fixed, strict=True))
    if bench.scale >= 1 and max(fixed) < 0.9 * possible:  # beating caps that were held back would prove nothing
        raise Invalid(f"no fixed cap came near {possible} a second ({each}); the machine is too busy")
    basis = f"{adaptive:.1f} a second; fixed at {each}"
    return Figure(f"Adaptive cap, {name}", 100 * adaptive / max(fixed), "at least", 90, "%", basis)
