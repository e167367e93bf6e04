"""A taskset for the default harness, with files in its runtime, written for verifiers alone."""

import verifiers.v1 as vf

__all__ = ["Notes"]


class NoteTask(vf.Task[vf.TaskData]):
    async def setup(self, runtime):
        await runtime.write("note.txt", b"the draft text\n")
        await runtime.run_background(["sh", "-c", "echo up; exec sleep 600"], {}, "server.log")

    @vf.reward
    async def final(self, runtime):
        return float(await runtime.read("note.txt") == b"the final text\n")

    @vf.metric
    async def served(self, runtime):
        return float(await runtime.read("server.log") == b"up\n")


class Notes(vf.Taskset[NoteTask]):
    def load(self):
        yield NoteTask(vf.TaskData(prompt="Make note.txt final."))
