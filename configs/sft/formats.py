"""Two skills that a very small model lacks, and can learn in minutes. `train = true` gives tasks to learn from."""

import calendar
import random

from evalstream import Episode, Operational, Score, Taskset
from evalstream.graders import contains

WORDS = """
apple batch bird block border bridge button cache candle chain cloud color count door engine field file flag forest
frame garden glass green group image index island item key label layer light limit line lock map market message model
music name night number order page paper path plant point price queue range river road round score screen search shape
size speed stone store stream table target task time token tower track train tree user value view wall water window
""".split()  # noqa: SIM905


class Format(Taskset):
    version = 1

    size: Operational[int] = 100
    train: bool = False

    def tasks(self):
        rng, answers = random.Random(int(self.train)), set()
        while len(answers) < self.size:
            question, answer = self.draw(rng)
            if answer not in answers:
                answers.add(answer)
                yield {"question": question, "answer": answer}

    async def run(self, task, episode: Episode) -> Score:
        return contains(await episode.chat().say(task["question"]), task["answer"], case_sensitive=True)


class Dates(Format):
    """Write a date as YYYY-MM-DD. Training has the odd years, and the eval the even ones."""

    def draw(self, rng):
        year, month, day = rng.randrange(1900 + self.train, 2030, 2), rng.randint(1, 12), rng.randint(1, 28)
        name = calendar.month_name[month]
        written = rng.choice([f"{day} {name} {year}", f"{name} {day}, {year}", f"{name[:3]} {day} {year}"])
        return f"Write as YYYY-MM-DD: {written}", f"{year}-{month:02d}-{day:02d}"


class CamelCase(Format):
    """Join words into one name. Training and the eval share no word."""

    def draw(self, rng):
        first, *rest = words = rng.sample(WORDS[self.train :: 2], rng.randint(2, 4))
        return f"Write in camelCase: {' '.join(words)}", first + "".join(map(str.title, rest))
