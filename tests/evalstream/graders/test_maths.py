import asyncio
import json
from importlib.util import find_spec

import pytest

from evalstream import graders
from evalstream.graders.checker import CheckerError, check

pytestmark = pytest.mark.skipif(not find_spec("math_verify"), reason="needs the `math` extra")

CASES = [
    ("073", r"\boxed{73}", 1),
    ("073", r"\boxed{73} and again \boxed{73}", 1),
    ("073", r"\boxed{12} no, \boxed{73}", 1),
    ("073", r"\boxed{\frac{146}{2}}", 1),
    (r"\frac{1}{2}", r"\boxed{\frac13} or rather \boxed{0.5}", 1),
    (r"\frac{1}{2}", r"The final answer is $\frac12$. I hope it is correct. No: \boxed{\frac13}", 0),
    (r"\frac{1}{2}", r"So the answer is $\frac{2}{4}$.", 1),
    (r"$\frac{1}{2}$", "Answer: 1/2", 1),
    (r"2\sqrt{2}", r"Answer: \sqrt{8}", 1),
    ("2", r"Answer: 2\sqrt{2}", 0),
    (r"\left( 3, \frac{\pi}{2} \right)", r"\boxed{(3, \pi/2)}", 1),
    (r"\left( 3, \frac{\pi}{2} \right)", r"\boxed{(\pi/2, 3)}", 0),
    ("x^2 + 2x + 1", r"\boxed{(x+1)^2}", 1),
    (r"\text{Evelyn}", r"\boxed{\text{Evelyn}}", 1),
    (r"\text{Evelyn}", r"\boxed{\text{Carla}}", 0),
    (r"90^\circ", r"\boxed{90}", 1),
    ("1250", "$1,250.00", 1),
    ("1250", "**1250**", 1),
    ("1250", "1250 eggs, in all.", 1),
    ("16", "216", 0),
    ("70", r"\boxed{\textbf{070}}, in \boxed{} as asked", 1),
    ("3", "We get 3.\nAnswer: unknown", 0),
    ("10^{-8}", r"\boxed{0.00000002}", 0),
    ("10^{-8}", r"\boxed{0.00000001}", 1),
    (r"2\sqrt{2}", "Answer: 2√2", 1),
    (r"\text{Evelyn}", "Answer: Evelyn", 1),
    ("-8", "8", 0),
    ("2.5", "12.5", 0),
    ("9", r"<think>maybe \boxed{9}", 0),
    ("9", r"<think>\boxed{9}</think>\boxed{4}", 0),
    ("3", r"\boxed{3 \text{ or } 4}", 0),
    ("3", "Answer: 3 or 4", 0),
    ("4", "Answer: 3 or 4", 0),
    ("1024", "**Answer: 2**10**", 1),
    (["3", r"\pi"], r"\boxed{\pi}", 1),
]


@pytest.mark.slow
def test_maths_compares_by_value_and_reads_only_the_last_answer():
    async def grade():
        found = [(gold, reply, (await graders.maths(reply, gold)).reward) for gold, reply, _ in CASES]
        return found, await graders.maths("I cannot say", "3")

    found, silent = asyncio.run(grade())
    assert found == CASES
    assert silent.unparsed


@pytest.mark.parametrize("gold", ["", "$$", r"\frac{1}{2", None])
def test_a_gold_answer_that_is_not_latex_is_an_error(gold):
    with pytest.raises(graders.GoldError):
        graders.maths("3", gold)


def test_a_checker_that_breaks_is_an_error_and_not_a_wrong_answer():
    with pytest.raises(CheckerError, match="ZeroDivisionError"):
        asyncio.run(check("operator:truediv", 1, 0, seconds=5))
    with pytest.raises(CheckerError, match="exited with status 3"):
        asyncio.run(check("os:_exit", 3, seconds=5))


@pytest.mark.slow
def test_an_answer_that_hangs_the_checker_is_wrong_while_other_episodes_go_on(ws):
    name = ws.taskset("""
        from evalstream.graders import maths

        class Own(Taskset):
            def tasks(self):
                return [{"q": "tower"}, {"q": "plain"}]

            def key(self, task):
                return task["q"]

            async def run(self, task, episode):
                reply = await episode.chat().say(task["q"])
                if task["q"] == "tower":
                    pathlib.Path("checking").touch()
                while not os.path.exists("checking"):
                    await asyncio.sleep(0.01)
                return await maths(reply, "9", seconds=1)
    """)
    ws.model.script = lambda request: r"\boxed{9^{9^{9^9}}}" if request.last == "tower" else r"\boxed{9}"
    ws.eval(name)
    first, second = ws.records("episode")
    assert (first["task"], first["reward"]) == ("plain", 1)
    assert (second["task"], second["status"], second["reward"]) == ("tower", "scored", 0)
    assert "cut off" in json.dumps(second["info"])
    assert not ws.survivors()
