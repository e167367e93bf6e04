"""A taskset whose reward takes every failure for the model's, written for verifiers alone."""

import asyncio
import shutil
import sys

import openai
import verifiers.v1 as vf

__all__ = ["Careless"]

COMMANDS = {
    "bare": ["host-tool"],
    "absolute": [shutil.which("host-tool")],
    "in a shell": ["sh", "-c", "true && host-tool"],
    "unbuilt": ["./solution"],
}


def look_up():
    """The event that a look-up raises, and its end on a host with no network. Nothing is looked up."""
    sys.audit("socket.getaddrinfo", "hosted.invalid", 443, 0, 0, 0)
    raise OSError("no network")


def sandbox_is_up():
    """If not, a deadline around the first command would count the wait for room."""
    return sys.modules["evalstream.adapters.verifiers.episode_context"].current.get().episode.lease is not None


class CarelessTask(vf.Task[vf.TaskData]):
    @vf.reward
    async def passes(self, trace, runtime):
        try:
            if self.data.id.startswith("hasty"):
                return float(trace.info.get("was_up", sandbox_is_up()))
            if self.data.id == "client":
                return float(bool(openai.AsyncOpenAI(base_url="http://127.0.0.1:0/v1")))
            if self.data.id == "lookup":
                await asyncio.get_running_loop().run_in_executor(None, look_up)
            return float((await runtime.run(COMMANDS[self.data.id], {})).exit_code == 0)
        except Exception:
            return 0.0


class PreparedTask(CarelessTask):
    async def setup(self, trace, runtime):
        trace.info["was_up"] = sandbox_is_up()


class Careless(vf.Taskset[CarelessTask]):
    def load(self):
        yield PreparedTask(vf.TaskData(id="hasty set-up", prompt="Answer."))
        for id in ("hasty reward", "client", "lookup", *COMMANDS):
            yield CarelessTask(vf.TaskData(id=id, prompt="Answer."))
