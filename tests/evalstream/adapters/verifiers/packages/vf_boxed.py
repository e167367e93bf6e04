"""Tasks that need a container, written for verifiers alone."""

import verifiers.v1 as vf

__all__ = ["Boxed"]


class BoxedTask(vf.Task[vf.TaskData]):
    NEEDS_CONTAINER = True

    async def setup(self, runtime):
        await runtime.write("/etc/given", b"given\n")

    @vf.reward
    async def copied(self, runtime):
        return float((await runtime.run(["cat", "/work/copy"], {})).stdout == "given\n")


class Boxed(vf.Taskset[BoxedTask]):
    def load(self):
        for prompt in ("cat /etc/given >copy", "true"):
            yield BoxedTask(vf.TaskData(prompt=prompt, image="python:3.13-slim", workdir="/work", network_allow=[]))
