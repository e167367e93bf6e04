"""Counts the tasks of lm-eval that pass the bridge's refusal checks, for docs/lm-eval.md.

    python scripts/lm_eval_coverage.py

It reads their definitions, and neither runs their code nor fetches their data.
"""

from collections import Counter, defaultdict
from pathlib import Path

from evalstream.adapters.lm_eval.catalogue import read_catalogue
from evalstream.adapters.lm_eval.library import Registry
from evalstream.adapters.lm_eval.refusals import refusal


def main() -> None:
    registry = Registry()
    tasks = {name: listing for name, listing in read_catalogue().items() if listing.kind in ("task", "py_task")}
    passed: Counter[str] = Counter()
    refused: dict[str, Counter[str]] = defaultdict(Counter)
    for name, listing in tasks.items():
        if reason := refusal(registry.definitions(name)[name]):
            folder = Path(str(listing.path).rpartition("/lm_eval/tasks/")[2]).parts[0]
            refused[reason][folder] += 1
        else:
            passed[listing.output_type or "written as a class, and checked again when loaded"] += 1
    print(f"{passed.total():,} of {len(tasks):,} tasks pass ({passed.total() / len(tasks):.1%}).")
    for kind, count in passed.most_common():
        print(f"{count:>7,} {kind}")
    print("Refused:")
    for reason, folders in sorted(refused.items(), key=lambda item: -item[1].total()):
        print(f"{folders.total():>7,} {reason}: {', '.join(folder for folder, _ in folders.most_common())}")


if __name__ == "__main__":
    main()
