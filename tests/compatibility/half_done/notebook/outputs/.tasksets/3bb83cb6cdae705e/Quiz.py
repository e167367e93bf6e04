# Written by evalstream.evaluate, so that worker processes can load Quiz.
from evalstream import Taskset
from evalstream.episode_result import EpisodeResult as EpisodeResult
from evalstream.graders.text import exact as exact
from evalstream.runs import open_run as open_run


QUESTIONS = ['Is this the first question?', 'Is this the last question?']


def earlier_answers(path) -> list[EpisodeResult]:
    return [episode for episode in open_run(path).episodes() if isinstance(episode, EpisodeResult)]


class Quiz(Taskset):
    after: str | None = None

    def tasks(self):
        return [{'question': question, 'seen': len(earlier_answers(self.after)) if self.after else 0} for question in QUESTIONS]

    async def run(self, task, episode):
        chat = episode.chat()
        await chat.say(f"Ready for {len(task['question'])} characters?")
        return exact(await chat.say(task['question']), 'yes')
