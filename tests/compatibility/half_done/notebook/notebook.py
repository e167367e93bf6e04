import sys

import evalstream
from evalstream import EpisodeResult, Taskset, open_run
from evalstream.graders import exact

QUESTIONS = ["Is this the first question?", "Is this the last question?"]


def earlier_answers(path) -> list[EpisodeResult]:
    return [episode for episode in open_run(path).episodes() if isinstance(episode, EpisodeResult)]


class Quiz(Taskset):
    after: str | None = None

    def tasks(self):
        return [{"question": question, "seen": len(earlier_answers(self.after)) if self.after else 0} for question in QUESTIONS]

    async def run(self, task, episode):
        chat = episode.chat()
        await chat.say(f"Ready for {len(task['question'])} characters?")
        return exact(await chat.say(task["question"]), "yes")


evalstream.evaluate(Quiz, model="scripted", client={"base_url": sys.argv[1]}, run={"name": "run"}, resume=True)
