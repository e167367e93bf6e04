"""A summary as tables on stdout."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from evalstream.results.summary import Summary
from launcher.console.text import command_line, count, duration, inert, plural, short_path

_SHOWN_TAGS = 60
_NOTABLE_SHARE = 0.1  # above this, the score says as much about format or limits as about the model


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print aligned columns. No cell is ever cut or wrapped, since each may be a figure."""
    from rich.cells import cell_len

    cells = [[" ".join(inert(cell).split("\n")) for cell in row] for row in (header, *rows)]
    widths = [max(cell_len(row[column]) for row in cells) for column in range(len(header))]
    for number, row in enumerate(cells):
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        line = "  ".join(
            [row[0] + gaps[0], *(gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True))]
        ).rstrip()
        print(f"\x1b[1m{line}\x1b[0m" if number == 0 and sys.stdout.isatty() else line)


def print_results(summary: Summary, folder: Path | None = None) -> None:
    """`folder` is the run's, for the commands that are suggested."""
    sources = summary["sources"]
    several = any(source["group_size"] > 1 for source in sources.values())
    header = [
        "source",
        *(["k", "avg@k"] if several else ["score"]),
        "stderr",
        "95% interval",
        *(["pass@k", "pass^k"] if several else []),
    ]
    rows = []
    for name, source in sources.items():
        demo = any(seat["demo"] for seat in source["seats"].values() if seat["role"] == "policy")
        notes = ["(demo model)"] * demo + [f"({source['redrawn']:,} redrawn)"] * bool(source["redrawn"])
        notes += [f"({tasks})"] if (tasks := stopped_on(source)) else []
        rows.append([*_row(name, source, source["group_size"], several), " ".join(notes)])
        for tag, scores in list(source["tags"].items())[:_SHOWN_TAGS]:
            rows.append([*_row(f"  {tag}", scores, source["group_size"], several), ""])
    print_table([*header, "scored", "errors", "truncated", "unparsed", ""], rows)
    for name, source in sources.items():
        print()
        for number, line in enumerate(_details(source)):
            print(inert(f"{name}: {line}" if number == 0 else f"  {line}"))
        for line in _many_unread(name, source, folder, summary["step"]):
            print(inert(f"  {line}"))
    if folder and summary["step"] is None and any(map(stopped_on, sources.values())):
        resume = command_line("eval", "--resume", short_path(folder), "--no-until")
        print(inert(f"\nTo play the remaining tasks: {resume}"))
    if summary["changes"]:
        print(inert("\n  ".join(["\nThese results are mixed from before and after a change:", *summary["changes"]])))


def _row(name: str, scores: Summary, size: int, several: bool) -> list[str]:
    reward = scores["reward"]
    passes = [figure(scores[key][str(size)]) for key in ("pass@k", "pass^k")] if several else []
    counts = [
        f"{scores['scored']}/{scores['planned']}",
        *(str(scores[key]) for key in ("errors", "truncated", "unparsed")),
    ]
    return [
        name,
        *([str(size)] if several else []),
        figure(reward["mean"]),
        figure(reward["stderr"]),
        interval(reward["ci95"]),
        *passes,
        *counts,
    ]


def _details(source: Summary) -> Iterator[str]:
    usage, timing = source["usage"], source["timing"]
    yield f"{_spent(usage)}{_latency(timing['latency'])}, {duration(timing['seconds'])} in all"
    if until := source.get("until"):
        tasks = stopped_on(source)
        yield f"[until] {f'stopped it on {tasks}' if tasks else 'played every task'}: {until['reason']}"
        if test := until["test"]:
            low, high = test["ci95"]
            yield f"the difference from {test['baseline']} lies in [{low:+.3f}, {high:+.3f}], by the sequential test"
    if source["owed"]:
        bounds = (
            f"; the full mean will lie in {interval(source['reward']['bounds'])}"
            if source["scored"] and "bounds" in source["reward"]
            else ""
        )
        yield f"INCOMPLETE: {plural(source['owed'], 'episode')} owed{bounds}"
    if source["errors"]:
        yield "errors: " + ", ".join(f"{number} {kind}" for kind, number in source["error_types"].items())
    if recurring := source["recurring_errors"]:
        yield (
            f"{plural(recurring, 'error')} will recur on a resume, which replays the same replies. Correct the "
            "taskset and add --allow-changes, or add --redo error to draw new replies"
        )
    if redrawn := source["redrawn"]:
        yield f"{plural(redrawn, 'episode')} drawn again by --redo error; a second draw flatters the model"
    if (size := source["group_size"]) > 2 and "maj@k" in source:
        yield f"maj@{size}: {figure(source['maj@k'][str(size)])}"
    if source["metrics"]:
        yield "metrics: " + ", ".join(f"{name} {mean:.4g}" for name, mean in source["metrics"].items())
    for name, seat in source["seats"].items() if len(source["seats"]) > 1 else ():
        reward = (
            f"reward {figure(seat['reward']['mean'])} {interval(seat['reward']['ci95'])}, " if seat["reward"] else ""
        )
        yield f"seat {name} ({seat['role']}): {reward}{_spent(seat['usage'])}"
    if source["truncated"]:
        yield "cut short by: " + ", ".join(f"{stop} {n}" for stop, n in source["stops"].items() if stop != "done")
    notes = {
        "timed out and were drawn again, which favours short answers": usage["timed_out_calls"],
        "still had no reply when the episode's time ran out; check that the server was not just busy": usage[
            "abandoned_calls"
        ],
        "had their token cap lowered to fit the context": usage["lowered_caps"],
    }
    yield from (f"{plural(number, 'call')} {note}" for note, number in notes.items() if number)
    if source["diverged"]:
        yield f"{plural(source['diverged'], 'episode')} diverged from the record on replay"
    if source["mended"]:
        yield f"{plural(source['mended'], 'error')} mended by a retry or a resume"
    if len(source["tags"]) > _SHOWN_TAGS:
        yield f"{len(source['tags']) - _SHOWN_TAGS} more tags are in summary.json"


def stopped_on(source: Summary) -> str | None:
    """Such as "1,540 of 12,000 tasks", if `[until]` stopped the source early."""
    until = source.get("until")
    return (
        f"{until['tasks']:,} of {until['of_tasks']:,} tasks" if until and until["tasks"] < until["of_tasks"] else None
    )


def _many_unread(name: str, source: Summary, folder: Path | None, step: int | None) -> Iterator[str]:
    """A line for unparsed episodes and one for truncated ones, where they are many, with the command to see them."""
    stops = [word for stop in source["stops"] if stop != "done" for word in ("--stop", stop)]
    for kind, flags in (("unparsed", ["--unparsed"]), ("truncated", stops)):
        if source[kind] > _NOTABLE_SHARE * source["scored"]:
            where = [
                short_path(folder) if folder else "RUN",
                "--source",
                name,
                *(["--step", str(step)] * (step is not None)),
            ]
            share = f"{source[kind]:,} of {source['scored']:,} scored episodes ({source[kind] / source['scored']:.0%})"
            yield f"{kind}: {share}. To see them: {command_line('show', *where, *flags)}"


def _spent(usage: dict[str, Any]) -> str:
    text = plural(usage["calls"], "call") + (
        f" (and {usage['failed_calls']:,} failed)" if usage["failed_calls"] else ""
    )
    if usage["completion_tokens"] is not None:
        partial = "at least " if usage["calls_without_usage"] else ""
        text += f", {partial}{count(usage['prompt_tokens'] or 0)} tokens in and {count(usage['completion_tokens'])} out"
    elif usage["calls"]:
        text += ", tokens unknown"
    if usage["cost"] is None and usage.get("estimated_cost") is not None:
        return f"{text}, about ${usage['estimated_cost']:.4g} at list prices"
    return text + (f", cost {usage['cost']:.4g}" if usage["cost"] is not None else "")


def _latency(latency: dict[str, float] | None) -> str:
    return f", latency p50 {duration(latency['p50'])} p99 {duration(latency['p99'])}" if latency else ""


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def interval(ends: Sequence[float] | None) -> str:
    return "-" if ends is None else f"[{ends[0]:.3f}, {ends[1]:.3f}]"
