"""Speed on short replies, against the peers, the baseline commit and the ideal."""

import statistics
from collections.abc import Iterator

from perf.bench import Bench
from perf.rows.figure import Figure
from perf.work import Work


def throughput(bench: Bench) -> Iterator[Figure]:
    work = Work(bench.size(10_000))
    earlier, ours = (trial.cost.seconds for trial in bench.in_turns((bench.baseline, work, {}), (bench.ours, work, {})))
    theirs = bench.run(bench.lm_eval, work).cost.seconds
    basis = f"{ours:.2f} s against {earlier:.2f} s"
    yield Figure(f"Speed against {bench.baseline.name}", earlier / ours, "at least", 1.25, "×", basis)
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
