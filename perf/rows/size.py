"""Runs that are large in one way: in episodes, turns, rows, sources or images."""

from collections.abc import Iterator

from perf.bench import Bench, Trial
from perf.measure import Invalid
from perf.rows.figure import Figure
from perf.work import Work, image_bytes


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


def rows(bench: Bench) -> Iterator[Figure]:
    work = Work(bench.size(1_000_000), pause_after=bench.size(10_000) // 2, stop_at_pause=True)
    ours, theirs = bench.in_turns((bench.ours, work, {}), (bench.baseline, work, {}))
    basis = f"{theirs.tool}: {theirs.cost.megabytes:,.0f} MB"
    yield Figure("Memory, a million rows", ours.cost.megabytes, "at most", 600, " MB", basis)
    our_cpu, its_cpu = ours.cpu_at_first_call.total, theirs.cpu_at_first_call.total
    basis = f"{our_cpu:.1f} against {its_cpu:.1f} CPU-seconds"
    yield Figure(f"CPU to start them, of {theirs.tool}'s", 100 * our_cpu / its_cpu, "at most", 33.3, "%", basis)


def sources(bench: Bench) -> Iterator[Figure]:
    # Four tasks each fit in flight together, so at the pause every source is waiting for the model.
    works = [Work(4 * count, sources=count, pause_after=0) for count in (3, bench.size(30))]
    few, many = bench.in_turns(*((bench.ours, work, {}) for work in works))
    assert few.at_pause and many.at_pause
    for work, snapshot in zip(works, (few.at_pause, many.at_pause), strict=True):
        if snapshot.servers < work.sources:
            raise Invalid(f"{work.sources} sources had {snapshot.servers} env-servers")
    small, large = few.at_pause.proportional_megabytes, many.at_pause.proportional_megabytes
    basis = f"{large:.0f} MB in {many.at_pause.processes} processes against {small:.0f} MB in {few.at_pause.processes}"
    yield Figure("Memory, 30 sources against 3", large / small, "at most", 4, "×", basis)
    slow, quick = many.until_first_call, few.until_first_call
    yield Figure("Time to their first call", slow / quick, "at most", 2, "×", f"{slow:.2f} s against {quick:.2f} s")


def images(bench: Bench) -> Iterator[Figure]:
    files, inline = (Work(bench.size(200), rollouts=8, images=form) for form in ("files", "inline"))
    data = image_bytes(files)
    theirs = bench.run(bench.baseline, inline)  # it cannot read images from files
    for form, work in (("image files", files), ("inline images", inline)):
        ours = bench.run(bench.ours, work)
        size, its_size = _folder_bytes(ours), _folder_bytes(theirs)
        basis = f"{size / 1e6:.1f} MB for {data / 1e6:.1f} MB; {theirs.tool}: {its_size / 1e6:.0f} MB"
        yield Figure(f"Run folder against {form}", size / data, "at most", 1.3, "×", basis)
        basis = f"{theirs.tool}: {theirs.cost.megabytes:,.0f} MB"
        yield Figure(f"Memory, {form}", ours.cost.megabytes, "at most", 400, " MB", basis)


def _folder_bytes(trial: Trial) -> int:
    return sum(path.stat().st_size for path in (trial.folder / "outputs").rglob("*") if path.is_file())
