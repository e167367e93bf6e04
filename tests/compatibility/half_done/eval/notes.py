from evalstream import Taskset


class Notes(Taskset):
    def tasks(self):
        return [{"ask": "Keep a note."}]

    async def run(self, task, episode):
        return await episode.chat().say(task["ask"]) == "kept\nedited"
