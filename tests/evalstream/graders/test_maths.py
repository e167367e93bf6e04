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
    ("1.1 \\times 10^{-34}", "\\boxed{6.6 \\times 10^{-34}}", 0),
    ("2 \\times 10^{-24}", "\\boxed{7 \\times 10^{-30}}", 0),
    ("3.2e8", "\\boxed{3.2 \\times 10^{8}}", 1),
    ("600000", "\\boxed{6e5}", 1),
    ("2, 5", "The roots are \\boxed{2} and \\boxed{5}.", 1),
    ("Both work: \\boxed{1} and \\boxed{4}.", "\\boxed{4}", 0),
    ("1.6e-19", r"\boxed{9e-19}", 0),
    ("1.6e-19", r"\boxed{16 \times 10^{-20}}", 1),
    ("1.1e23", r"\boxed{11 \times 10^{22}}", 1),
    ("4.5e33", r"\boxed{4.6 \times 10^{33}}", 0),
    ("5e6", r"\boxed{6e5}", 0),
    ("600000", "So it comes to 6e5 metres.", 1),
    ("2e - 1", r"\boxed{2e-1}", 1),
    ("0", r"\boxed{10^{-20}}", 0),
    (r"(1, 2 \times 10^{-20})", r"\boxed{(1, 3 \times 10^{-20})}", 0),
    (r"2 \times 10^{-20} x", r"\boxed{3 \times 10^{-20} x}", 0),
    (r"2 \times 10^{-20}", r"\boxed{E = 3 \times 10^{-20}}", 0),
    (r"Both work: \boxed{1} and \boxed{4}.", r"$x = \boxed{4}$, $x = \boxed{1}$", 1),
    ("4", r"\boxed{3} or \boxed{4}", 0),
    ("0.5", r"\boxed{\frac12} or \boxed{0.5}", 1),
    ("18", "Antwort: ১৮", 1),
    (r"\sqrt{2}", "We have $1 + 1$. " * 200 + r"That leaves $\sqrt{2}$ in all.", 1),
]


@pytest.mark.slow
def test_maths_compares_by_value_and_reads_only_the_last_answer():
    async def grade():
        found = [(gold, reply, (await graders.maths(reply, gold)).reward) for gold, reply, _ in CASES]
        return found, await graders.maths("I cannot say", "3")

    found, silent = asyncio.run(grade())
    assert found == CASES
    assert silent.unparsed and silent.gold == "3"
    assert asyncio.run(graders.maths(r"\boxed{2{,}5}", r"\frac52", decimal=",")).reward == 1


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
