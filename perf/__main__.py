"""`python -m perf [ROW ...]`, from the repository's root."""

import argparse
import json
import os
import platform
import signal
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import psutil

from perf.bench import Bench
from perf.measure import Invalid
from perf.rows import ROWS
from perf.rows.figure import Figure


def main() -> int:
    """1 if a target was missed, 2 if something could not be measured."""
    options = _parse()
    machine, figures, failures = _machine(), [], {}
    print(", ".join(f"{name} {value}" for name, value in machine.items()), file=sys.stderr)
    options.cache.mkdir(parents=True, exist_ok=True)
    # Beside the cache, as /tmp may be held in memory, where syncing to disk would be free.
    with tempfile.TemporaryDirectory(prefix="runs-", dir=options.cache) as scratch:
        bench = Bench(Path(scratch), options.cache, options.scale, options.repeats)
        for row in options.rows or ROWS:
            print(f"{row}:", file=sys.stderr)
            try:
                for figure in ROWS[row](bench):
                    figures.append((row, figure))
            except Invalid as error:
                failures[row] = str(error)
                print(f"  not measured: {error}", file=sys.stderr)
    if options.json:
        report = {
            "machine": machine,
            "scale": options.scale,
            "peers": [*bench.lm_eval.requirements, *bench.inspect.requirements, *bench.baseline.requirements],
            "figures": [{"row": row, **asdict(figure), "met": figure.met} for row, figure in figures],
            "not_measured": failures,
            "trials": bench.trials,
        }
        print(json.dumps(report, indent=2))
    else:
        _print_table([figure for _, figure in figures])
    if options.scale != 1:
        print(f"These runs were {options.scale:g} of full size, and the targets are for full size.", file=sys.stderr)
    if failures:
        print(f"Not measured: {', '.join(failures)}", file=sys.stderr)
    return 2 if failures else 0 if all(figure.met for _, figure in figures) else 1


def _parse() -> argparse.Namespace:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "evalstream-benchmarks"
    parser = argparse.ArgumentParser("python -m perf", description="Measure evalstream against its targets.")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}; default: all")
    parser.add_argument("--json", action="store_true", help="print the figures, and every run behind them, as JSON")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every run's number of tasks")
    parser.add_argument("--repeats", type=int, default=3, help="compared runs are made this often, for their median")
    parser.add_argument("--cache", type=Path, default=cache, help=f"for the peers and the runs; default: {cache}")
    options = parser.parse_args()
    if unknown := [row for row in options.rows if row not in ROWS]:
        parser.error(f"there is no row {unknown[0]!r}; the rows are {', '.join(ROWS)}")
    if not 0 < options.scale <= 100 or options.repeats < 1:
        parser.error("--scale must be above 0 and at most 100, and --repeats at least 1")
    options.cache = options.cache.absolute()
    return options


def _machine() -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if line.startswith("model name")] if info.exists() else []
    return {
        "processor": names[0].partition(":")[2].strip() if names else platform.machine(),
        "cores": len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9),
        "system": platform.system(),
        "python": platform.python_version(),
        "load_before": round(os.getloadavg()[0], 2),
    }


def _print_table(figures: list[Figure]) -> None:
    print(f"\n{'':<40}{'Measured':>10}  {'Target':<17}{'':<8}From")
    for figure in figures:
        value = f"{figure.value:.{2 if figure.unit == '×' else 1}f}{figure.unit}"
        target = f"{figure.must_be} {figure.target:g}{figure.unit}"
        print(f"{figure.what:<40}{value:>10}  {target:<17}{'met' if figure.met else 'MISSED':<8}{figure.basis}")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the runs' folders are removed
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
