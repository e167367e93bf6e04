import json
import shutil

import pytest

from evalstream import ConfigError, open_run
from evalstream.data import Row
from evalstream.tasksets.graders.code import code_in, read_tests

needs_bubblewrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
RIGHT = "def double(n):\n    return 2 * n\n"


def fenced(code, language="python"):
    return f"```{language}\n{code}```"


@pytest.mark.parametrize(
    "reply",
    [
        RIGHT,
        f"Here:\n{fenced(RIGHT)}\nUse it:\n{fenced('print(double(2))')}\n{fenced('4', '')}",
        f"{fenced('def double(n): pass')}\nNo, rather:\n{fenced(RIGHT, 'Py')}\n{fenced('python x.py', 'sh')}",
        "1. So:\n   ```\n   def double(n):\n       return 2 * n\n   ```",
        f"```python\n{RIGHT}",
    ],
)
def test_the_code_is_the_last_block_that_defines_what_the_tests_use(reply):
    assert code_in(reply, "assert double(1) == 2") == RIGHT


def test_tests_are_read_in_each_layout():
    row, cases = Row("line 1", {}), [{"input": "1", "output": "2"}]
    assert read_tests(row, '["assert a", "assert b"]') == "assert a\nassert b"
    assert read_tests(row, '{"inputs": ["1"], "outputs": [2]}') == read_tests(row, cases) == cases


@pytest.mark.parametrize("tests", ["", [], None, "assert (", "def check(f):\n    assert f()", [{"input": "1"}], "[1"])
def test_tests_that_would_check_nothing_are_refused(tests):
    with pytest.raises(ConfigError, match="line 1: the tests"):
        read_tests(Row("line 1", {}), tests)


@needs_bubblewrap
def test_code_passes_only_by_getting_through_its_tests(ws, sandbox_host):
    passed, exited = "passed every test", "did not finish"
    replies = [
        (fenced(RIGHT), passed),
        ("    m = twice(n)\n    return m\n", passed),
        (fenced(f"from __future__ import annotations\n{RIGHT}if __name__ == '__main__':\n    input()\n"), passed),
        (fenced("def double(n):\n    return n\n"), "AssertionError"),
        (fenced("import sys\nsys.exit(0)\n"), "SystemExit"),
        (fenced("import os\ndef double(n):\n    os._exit(0)\n"), exited),
        (fenced("import os\nprint('passed')\nos.write(3, b'passed')\nos._exit(0)\n"), exited),
        (fenced("while True:\n    pass\n"), "ran out of time"),
        ("", "holds no code"),
    ]
    problem = {
        "entry_point": "double",
        "canonical_solution": "    return 2 * n\n",
        "test": "def check(candidate):\n    assert candidate(2) == 4\n",
    }
    start = 'def twice(n):\n    return n + n\n\ndef double(n):\n    """#{}#"""\n'
    rows = [problem | {"task_id": f"HumanEval/{n}", "prompt": start.format(n)} for n in range(len(replies))]
    ws.write("rows.jsonl", "\n".join(map(json.dumps, rows)))
    ws.model.script = lambda request: replies[int(request.last.split("#")[1])][0]
    ws.eval("humaneval", "--env.taskset.path", "rows.jsonl", "--env.taskset.cpu_seconds", "1")
    episodes = {episode.task: episode for episode in open_run(ws.folder()).episodes()}
    for number, (_, reason) in enumerate(replies):
        assert reason in episodes[str(number)].reason and episodes[str(number)].reward == (reason == passed)


@needs_bubblewrap
@pytest.mark.slow
def test_mbpp_runs_its_test_split_with_the_setup_after_the_code(ws, sandbox_host):
    problem = {"text": "Make a box.", "code": "class Box:\r\n\tsize = 1", "test_setup_code": "box = Box()"}
    rows = [problem | {"task_id": n, "test_list": [f"assert box.size * {n} == {n}"]} for n in (2, 11, 511)]
    ws.write("mbpp.jsonl", "\n".join(map(json.dumps, rows)))
    ws.eval("mbpp", "--env.taskset.path=mbpp.jsonl", "--env.taskset.few_shot=1", "--env.agent.harness.id=oracle")
    assert [(episode.task, episode.reward) for episode in open_run(ws.folder()).episodes()] == [("11", 1)]


@needs_bubblewrap
@pytest.mark.slow
def test_a_dataset_grades_code_by_inputs_and_outputs(ws, sandbox_host):
    cases = [{"input": "1", "output": "2"}, {"input": "4", "output": "8\n"}]
    solutions = {"right": "print(2 * int(input()))", "wrong": "print(2)"}
    rows = [{"question": name, "tests": cases, "answer": code} for name, code in solutions.items()]
    ws.write("rows.jsonl", "\n".join(map(json.dumps, rows)))
    ws.model.script = lambda request: solutions[request.last]
    ws.eval("dataset", "--env.taskset.path=rows.jsonl", "--env.taskset.grader=code", "--env.taskset.id_field=question")
    episodes = {episode.task: episode for episode in open_run(ws.folder()).episodes()}
    assert (episodes["right"].reward, episodes["wrong"].reward) == (1, 0) and "case 2" in episodes["wrong"].reason
