"""Two attempts and then a judging agent, each of which reports the clock that it runs on."""

import sys

import verifiers.v1 as vf

__all__ = ["Panel", "Questions"]


class Question(vf.Task[vf.TaskData]):
    @vf.stop
    async def note_clock(self, trace: vf.Trace) -> bool:
        clock = sys.modules["evalstream.adapters.verifiers.episode_context"].current.get().episode.context.account.clock
        trace.info.setdefault("clock", (clock.phase, clock.limit))
        return False


class Questions(vf.Taskset[Question]):
    def load(self):
        yield Question(vf.TaskData(prompt="Answer.", timeout={"agent": 1000}))


class PanelConfig(vf.EnvConfig):
    agent: vf.AgentConfig = vf.AgentConfig(harness={"id": "null"})
    judge: vf.AgentConfig = vf.AgentConfig(harness={"id": "null"})


class Panel(vf.Env[PanelConfig]):
    async def setup(self, agents):
        agents.judge.trainable = False

    async def run(self, task, agents):
        first, second, verdict = [await agent.run(task) for agent in (agents.agent, agents.agent, agents.judge)]
        for attempt in (first, second):
            attempt.record_reward("judged", 1)
        first.record_metric("first_limit", first.info["clock"][1])
        first.record_metric("second_limit", second.info["clock"][1])
        first.record_metric("judge_is_scoring", verdict.info["clock"][0] == "scoring")
