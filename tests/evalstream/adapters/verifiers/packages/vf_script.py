"""A taskset whose reward runs the model's reply as a shell script, written for verifiers alone."""

import verifiers.v1 as vf

__all__ = ["Scripts"]


class ScriptTask(vf.Task[vf.TaskData]):
    @vf.reward
    async def succeeds(self, trace, runtime):
        await runtime.write("answer.sh", trace.last_reply.encode())
        return float((await runtime.run(["sh", "answer.sh"], {})).exit_code == 0)

    @vf.metric
    async def scripted(self, runtime):
        return float((await runtime.run_uv_script("# /// script\n# dependencies = []\n# ///\nprint(3)")).stdout)


class Scripts(vf.Taskset[ScriptTask]):
    def load(self):
        yield ScriptTask(vf.TaskData(prompt="Write a script."))
