"""A taskset with a tool server, a second user turn and a judge, written for verifiers alone."""

import verifiers.v1 as vf

from vf_counter.tools import Counter

__all__ = ["Counting", "TwoRounds"]


class CountingTaskConfig(vf.TaskConfig):
    tools: vf.ToolsetConfig = vf.ToolsetConfig()
    judge: vf.JudgeConfig = vf.JudgeConfig()


class Polite(vf.Judge):
    prompt = "Is this polite? {response}"


class CountingTask(vf.Task[vf.TaskData, vf.State, CountingTaskConfig]):
    @classmethod
    def toolsets(cls, config):
        return [Counter(config.tools)]

    @vf.reward
    async def reported(self, trace):
        return float("total 7" in trace.last_reply)

    @vf.reward(weight=0.5)
    async def polite(self, trace):
        verdict = await Polite(self.config.judge).evaluate(trace=trace, response=trace.last_reply)
        return float(verdict.text == "yes")

    @vf.metric
    async def turns(self, trace):
        return trace.num_turns


class CountingConfig(vf.TasksetConfig):
    task: CountingTaskConfig = CountingTaskConfig()


class Counting(vf.Taskset[CountingTask, CountingConfig]):
    def load(self):
        yield CountingTask(vf.TaskData(id="seven", prompt="Add 3."), self.config.task)


class TwoRoundsConfig(vf.EnvConfig):
    agent: vf.AgentConfig = vf.AgentConfig(harness={"id": "null"})


class TwoRounds(vf.Env[TwoRoundsConfig]):
    async def run(self, task, agents):
        async with agents.agent.interaction(task) as talk:
            await talk.turn()
            await talk.turn("Add 4.")
