"""A single-turn taskset, written for verifiers alone."""

import contextlib
import sys

import verifiers.v1 as vf

__all__ = ["Sums"]


class SumData(vf.TaskData):
    answer: int


class SumTask(vf.Task[SumData]):
    @vf.reward
    async def correct(self, trace):
        if "boom" in trace.last_reply:
            raise ValueError("the grader broke")
        if "call out" in trace.last_reply:
            with contextlib.suppress(Exception):  # only the event that a look-up raises; nothing is looked up
                sys.audit("socket.getaddrinfo", "hosted.invalid", 443, 0, 0, 0)
        return float(str(self.data.answer) in trace.last_reply)

    @vf.reward(weight=0.25)
    async def brief(self, trace):
        return float(len(trace.last_reply) < 4)

    @vf.metric
    async def length(self, trace):
        return len(trace.last_reply)


class SumsConfig(vf.TasksetConfig):
    first: int = 1
    last: int = 3


class Sums(vf.Taskset[SumTask, SumsConfig]):
    def load(self):
        for n in range(self.config.first, self.config.last + 1):
            data = SumData(prompt=f"What is {n} + {n}?", system_prompt="Be brief.", answer=2 * n)
            yield SumTask(data, self.config.task)
