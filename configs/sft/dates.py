"""A skill that a very small model lacks, and can learn in minutes."""

import calendar
import random

from evalstream import Episode, Operational, Score, Taskset
from evalstream.graders import contains


class Dates(Taskset):
    """Write a date as YYYY-MM-DD."""

    version = 1

    size: Operational[int] = 100
    train: bool = False
    """Odd years, where the eval has only even ones."""

    def tasks(self):
        rng = random.Random(self.train)
        years = range(1901 if self.train else 1900, 2030, 2)
        dates = [(year, month, day) for year in years for month in range(1, 13) for day in range(1, 29)]
        rng.shuffle(dates)
        for year, month, day in dates[: self.size]:
            name = calendar.month_name[month]
            written = rng.choice([f"{day} {name} {year}", f"{name} {day}, {year}", f"{name[:3]} {day} {year}"])
            yield {"question": f"Write as YYYY-MM-DD: {written}", "answer": f"{year}-{month:02d}-{day:02d}"}

    async def run(self, task, episode: Episode) -> Score:
        return contains(await episode.chat().say(task["question"]), task["answer"])
