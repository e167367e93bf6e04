"""What a reply costs when it is long, streamed, or comes with token ids."""

from collections.abc import Iterator

from perf.bench import Bench
from perf.rows.figure import Figure
from perf.work import Work


def worked(bench: Bench) -> Iterator[Figure]:
    work, endings = Work(bench.size(10_000)), ("marked", "unmarked")
    servers = [{}, *({"working": 2_000, "ending": ending} for ending in endings)]
    short, *long = (trial.cost.seconds for trial in bench.in_turns(*((bench.ours, work, each) for each in servers)))
    for ending, seconds in zip(endings, long, strict=True):
        basis = f"{seconds:.2f} s against {short:.2f} s"
        yield Figure(f"Time for 2 KB replies, {ending}", seconds / short, "at most", 1.25, "×", basis)


def streaming(bench: Bench) -> Iterator[Figure]:
    work = Work(bench.size(500), stream=True)
    ours, theirs = (
        trial.served.tokens / (trial.cost.cpu_seconds - trial.cpu_at_first_call.total)
        for trial in bench.in_turns(*((tool, work, {"working": 6_000}) for tool in (bench.ours, bench.baseline)))
    )
    basis = f"{ours:,.0f} against {theirs:,.0f} a CPU-second"
    yield Figure(f"Streamed tokens against {bench.baseline.name}", ours / theirs, "at least", 4, "×", basis)


def token_ids(bench: Bench) -> Iterator[Figure]:
    work = Work(max(1, round(4 * bench.scale)), turns=200, token_ids=True)
    ours, theirs = (
        1000 * (trial.cpu_at_end.launcher - trial.cpu_at_first_call.launcher) / trial.served.replies
        for trial in (bench.run(tool, work, working=2_000) for tool in (bench.ours, bench.baseline))
    )
    what, basis = f"CPU with token ids, of {bench.baseline.name}'s", f"{ours:.1f} against {theirs:.1f} ms a call"
    yield Figure(what, 100 * ours / theirs, "at most", 33.3, "%", basis)
