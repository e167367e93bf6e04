"""Warnings about gold answers that are valid, but would probably give a misleading score."""

import logging
from collections.abc import Iterable, Iterator

from evalstream.data import Row
from evalstream.tasksets.dataset.options import DatasetOptions
from evalstream.tasksets.dataset.tasks import Task

_CHANCE = 0.02  # of so many gold answers all being one given letter; three rows of four choices are below it

log = logging.getLogger("evalstream.dataset")


def checking_golds(options: DatasetOptions, built: Iterable[tuple[Row, Task]]) -> Iterator[tuple[Row, Task]]:
    """Pass the tasks on, and warn of those that were read, also where the reader stops early, as with `-n`."""
    letters: set[str] = set()
    count, chance, warned = 0, 1.0, False
    try:
        for row, task in built:
            if task["grader"] == "multiple_choice" and "choices" in task:
                count, chance = count + 1, chance / len(task["choices"])
                letters.update(task["answers"])
                if len(task["answers"]) > 1 and not warned:
                    warned = True
                    log.warning(
                        "%s: the answer lists %s, so any one of them is right, and a reply that gives them all is "
                        "wrong. If all must be given, set env.taskset.select_all.",
                        row.where,
                        " and ".join(task["answers"]),
                    )
            yield row, task
    finally:
        if len(letters) == 1 and chance < _CHANCE and not options.shuffle_choices:
            log.warning(
                "every gold answer is %s, in all %d rows read, so a model that always says so scores 1. "
                "Set env.taskset.shuffle_choices.",
                *letters,
                count,
            )
