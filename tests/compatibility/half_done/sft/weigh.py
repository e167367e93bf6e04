from evalstream import Taskset


class Weigh(Taskset):
    def tasks(self):
        return [{"name": "a"}, {"name": "b"}]

    async def run(self, task, episode):
        chat = episode.chat()
        return sum([int(await chat.say(f"{task['name']}{turn}")) for turn in (1, 2)]) / 200
