"""What is measured, and what it must reach."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Literal

from perf.bench import Bench
from perf.measure import Invalid
from perf.tools import Work


@dataclass
class Figure:
    what: str
    value: float
    must_be: Literal["at least", "at most"]
    target: float
    unit: Literal["×", "%", " MB"]
    basis: str

    @property
    def met(self) -> bool:
        return self.value >= self.target if self.must_be == "at least" else self.value <= self.target


def throughput(bench: Bench) -> Iterator[Figure]:
    work = Work(bench.size(10_000))
    # In turns, so that a machine whose speed drifts treats both alike.
    rounds = [
        [bench.run(tool, work).cost.seconds for tool in (bench.ours, bench.lm_eval)] for _ in range(bench.repeats)
    ]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    yield Figure("Speed against lm-eval", theirs / ours, "at least", 6, "×", f"{ours:.2f} s against {theirs:.2f} s")
    # All 10,000 would take Inspect five minutes. So that fewer do not count against it, its start-up is left out.
    trial = bench.run(bench.inspect, Work(bench.size(1_000)))
    our_rate, its_rate = work.tasks / ours, trial.work.tasks / (trial.cost.seconds - trial.until_first_call)
    basis = f"{our_rate:,.0f} against {its_rate:,.1f}"
    yield Figure("Episodes per second against Inspect", our_rate / its_rate, "at least", 30, "×", basis)


def launch(bench: Bench) -> Iterator[Figure]:
    ours, theirs = (
        statistics.median(bench.run(tool, Work(bench.size(100))).until_first_call for _ in range(bench.repeats))
        for tool in (bench.ours, bench.inspect)
    )
    basis = f"{ours:.2f} s against {theirs:.2f} s"
    yield Figure("Launch to first call, of Inspect's", 100 * ours / theirs, "at most", 25, "%", basis)


def saturation(bench: Bench) -> Iterator[Figure]:
    work = Work(bench.size(10_000), in_flight=1024)
    ideal = -(-work.tasks // work.in_flight)
    trial = bench.median(bench.ours, work, delay=1)
    basis = f"{ideal} s of {trial.cost.seconds:.2f} s; {trial.served.most_at_once:,} calls at once"
    yield Figure("Ideal share of the time, 1 s replies", 100 * ideal / trial.cost.seconds, "at least", 75, "%", basis)


def scaling(bench: Bench) -> Iterator[Figure]:
    tasks = bench.size(10_000)
    small = bench.median(bench.ours, Work(tasks)).cost
    trial = bench.run(bench.ours, Work(tasks, rollouts=10))
    large, resume = trial.cost, bench.run(bench.ours, trial.work, resuming=trial).cost
    basis = f"{large.seconds:.2f} s against {small.seconds:.2f} s"
    yield Figure("Time for ten times the episodes", large.seconds / small.seconds, "at most", 11, "×", basis)
    basis = f"{large.megabytes:.0f} MB against {small.megabytes:.0f} MB"
    yield Figure("Memory for ten times the episodes", large.megabytes / small.megabytes, "at most", 1.5, "×", basis)
    yield Figure("Memory of the larger run", large.megabytes, "at most", 250, " MB", "all processes")
    basis = f"{resume.seconds:.2f} s of {large.seconds:.2f} s"
    yield Figure("Resuming it, of the time it took", 100 * resume.seconds / large.seconds, "at most", 10, "%", basis)


def turns(bench: Bench) -> Iterator[Figure]:
    short, long = (
        bench.ours.stream(bench.run(bench.ours, Work(bench.size(100), turns=count)).folder).stat().st_size
        for count in (10, 100)
    )
    yield Figure("Stream bytes, 100 turns against 10", long / short, "at most", 11, "×", f"{long:,} against {short:,}")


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


ROWS: dict[str, Callable[[Bench], Iterator[Figure]]] = {
    row.__name__: row for row in (throughput, launch, saturation, scaling, turns, engine, api)
}
