"""One-turn tasks that allow no network. Two are graded by a script that needs math-verify."""

import verifiers.v1 as vf

__all__ = ["Maths"]

SCRIPT = """# /// script
# dependencies = ["math-verify>=0.5"]
# ///
import sys
from math_verify import parse, verify
print(int(verify(parse(sys.argv[1]), parse(sys.argv[2]))))
"""


class Plain(vf.Task[vf.TaskData]):
    @vf.reward
    async def agrees(self, trace):
        return float(trace.last_reply == "yes")


class Scripted(vf.Task[vf.TaskData]):
    async def setup(self, runtime):
        await runtime.prepare_uv_script(SCRIPT)

    @vf.reward
    async def equal(self, trace, runtime):
        gold = {"half": r"$\frac{1}{2}$", "third": r"$\frac{1}{3}$"}[self.data.id]
        done = await runtime.run_uv_script(SCRIPT, args=[gold, trace.last_reply])
        assert done.exit_code == 0, done.stderr
        return float(done.stdout)

    @vf.metric
    async def confined(self, runtime):
        return float((await runtime.run(["test", "-e", __file__], {})).exit_code == 1)


class Maths(vf.Taskset[vf.Task]):
    def load(self):
        for kind, word in ((Scripted, "half"), (Scripted, "third"), (Plain, "plain")):
            yield kind(vf.TaskData(id=word, prompt=word, network_allow=[]))
        yield Plain(vf.TaskData(name="allowlisted", prompt="", network_allow=["localhost"]))
