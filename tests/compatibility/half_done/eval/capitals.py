from atlas import CITIES

from evalstream import Taskset
from evalstream.graders import exact


class Capitals(Taskset):
    def tasks(self):
        return [{"city": city} for city in CITIES]

    async def run(self, task, episode):
        chat = episode.chat()
        await chat.say(f"Do you know {task['city']}?")
        return exact(await chat.say("Is this the last city?" if task["city"] == CITIES[-1] else "Sure?"), "yes")
