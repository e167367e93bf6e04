"""`evaluate` and `evaluate_async`."""

import asyncio
import linecache
import signal
import sys
import types

import pytest

import evalstream
from evalstream import ConfigError, Monitor, Taskset
from evalstream.loading.tasksets import load_taskset
from launcher.python_api.arguments import build_launch
from launcher.python_api.notebook_export import taskset_id
from rig.model import after, never
from rig.tasksets import QUIZ
from rig.workspace import Running, wait_until

SCRIPT = """
import sys
import evalstream

WORD = "q"

class Mine(evalstream.Taskset):
    def tasks(self):
        return ({"i": i} for i in range(6))

    async def run(self, task, episode):
        return await episode.chat().say(f"{WORD}{task['i']}") == "ok"

print("top level")
keys = {"client.base_url": sys.argv[1], "run.name": "run", "concurrency.max_inflight": 2}
print(evalstream.evaluate(Mine, resume=True, **keys).status)
"""


@pytest.fixture
def here(ws, monkeypatch):
    monkeypatch.chdir(ws.path)
    monkeypatch.setattr("os.environ", ws.env)
    return ws


@pytest.fixture
def cell(monkeypatch):
    """Runs code as IPython does: in a `__main__` without a file, with each cell's source in linecache alone."""
    notebook = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", notebook)
    monkeypatch.setattr(linecache, "cache", dict(linecache.cache))
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(source):
        name = f"<ipython-input-{len(linecache.cache)}>"
        linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
        exec(compile(source, name, "exec"), vars(notebook))
        return notebook

    run("from evalstream import *")
    return run


def test_evaluate_works_inside_a_running_loop_with_a_local_class_a_callback_and_a_monitor(here, model):
    suffix = "?"

    class Local(Taskset):
        size: int = 1

        def tasks(self):
            return ({"i": i} for i in range(self.size))

        async def run(self, task, episode):
            return await episode.chat().say(f"{task['i']}{suffix}") == "ok"

    class Keeper(Monitor):
        prompts = []

        def episode(self, episode):
            self.prompts.append(episode.messages[0]["content"])

    counts = []

    async def notebook():
        monitors = [Keeper(), {"file": False}]
        return evalstream.evaluate(
            Local(size=3), client={"base_url": model.url}, group_size=2, progress=counts.append, monitors=monitors
        )

    run = asyncio.run(notebook())
    assert run.status == "complete" and run.summary["sources"]["Local"]["reward"]["mean"] == 1
    assert sorted(Keeper.prompts) == ["0?", "0?", "1?", "1?", "2?", "2?"]
    assert (counts[-1]["scored"], counts[-1]["planned"]) == (6, 6)
    assert not (run.path / "metrics.jsonl").exists() and not here.survivors()


def test_monitors_may_be_none(here, model):
    assert evalstream.evaluate(here.taskset(QUIZ), client={"base_url": model.url}, monitors=None).status == "complete"


def test_two_async_runs_go_side_by_side_and_a_cancelled_one_loses_no_call(here, model, models):
    here.taskset(QUIZ)
    config = here.write("sub/eval.toml", 'env.taskset.id = "../own.py"\nrun.name = "a"\noutput_dir = "../outputs"')
    model.script = lambda request: after(0.3, "ok")
    other = models(name="other")

    async def main():
        slow = {"client.base_url": model.url, "concurrency.max_inflight": 1, "env.taskset.size": 50}
        first = asyncio.create_task(evalstream.evaluate_async(config=config, **slow))
        second = asyncio.create_task(evalstream.evaluate_async("own.py", client={"base_url": other.url}))
        while not model.requests and not first.done():
            await asyncio.sleep(0.01)
        first.cancel()
        with pytest.raises(asyncio.CancelledError):
            await first
        return await second

    second = asyncio.run(main())
    assert second.status == "complete" and evalstream.open_run("a").status == "interrupted"
    assert len(here.records("turn", "a")) == len(model.requests) < 50
    assert "other" not in (here.folder("a") / "logs/attempt_1/eval.log").read_text()
    assert "scripted" not in (second.path / "logs/attempt_1/eval.log").read_text()


@pytest.mark.slow
def test_a_script_with_its_own_taskset_is_run_once_and_resumes_after_ctrl_c(ws, model):
    model.script = lambda request: "ok" if request.last in ("q0", "q1") else never()
    command = [sys.executable, ws.write("script.py", SCRIPT), model.url]
    default_sigint = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    script = Running(command, ws.path, ws.env, preexec_fn=default_sigint)
    wait_until(lambda: len(model.requests) == 4 or script.process.poll() is not None)
    script.signal(signal.SIGINT)
    err = script.wait().err
    assert "KeyboardInterrupt" in err and f"evaluate(resume={str(ws.folder())!r})" in err and not ws.survivors()
    model.script, model.requests = lambda request: "ok", []
    again = Running(command, ws.path, ws.env)
    assert again.wait(0).out == "top level\ncomplete\n"
    assert sorted(request.last for request in model.requests) == ["q2", "q3", "q4", "q5"]
    script.close(), again.close()


def test_a_notebook_class_travels_with_what_it_uses_and_nothing_else(cell, tmp_path):
    cell("import dataclasses, enum, re, xml.dom.minidom\nfrom collections import Counter\nSECRET = 'unused'")
    cell("@dataclasses.dataclass\nclass Row:\n    old: str")
    cell("class Kind(enum.Enum):\n    A = 1\n@dataclasses.dataclass\nclass Row:\n    text: str\n    kind: Kind")
    cell("ROWS = [Row('ab', Kind.A)]\nSEEN = {'x', 'y', 'z'}\nWORD = re.compile('a.')\nsize = 7")
    cell("def grade(text, least=1):\n    return WORD.match(text) and len(SEEN) >= least and xml.dom.minidom.__name__")
    cell("class Base(Taskset):\n    async def run(self, task, episode):\n        return 0")
    cell("class Quiz(Base):\n    def tasks(self):\n        return ['first']")
    notebook = cell(
        "class Quiz(Base):\n    size: Operational[int] = size\n"
        "    def tasks(self):\n        return [(grade(row.text), row.kind.name, Counter('aa')['a']) for row in ROWS]"
    )
    shipped = taskset_id(notebook.Quiz, tmp_path)
    copy = load_taskset(shipped)
    assert copy is not notebook.Quiz and copy.size == 7 and copy().tasks() == [("xml.dom.minidom", "A", 2)]
    assert "unused" not in next(tmp_path.rglob("Quiz.py")).read_text()
    assert taskset_id(notebook.Quiz, tmp_path) == shipped
    cell("ROWS.append(Row('ac', Kind.A))")
    assert len(load_taskset(taskset_id(notebook.Quiz, tmp_path))().tasks()) == 2


@pytest.mark.parametrize(
    ("later", "cause"),
    [
        ("import threading\nthing = threading.Lock()", "uses `thing`, a lock"),
        ("thing = lambda: 1", r"use def"),
        ("class Box:\n    pass\nthing = Box()", "it holds Box"),
        ("Quiz.size = 9", "Quiz.size is no longer what its source says"),
        ("exec('class Quiz(Quiz):\\n  def tasks(self): return []')", "the source of Quiz cannot be found"),
        ("N = 2", "Quiz.size is no longer what its source says"),
        ("def other(self):\n    return []\nQuiz.tasks = other", "Quiz.tasks is no longer"),
    ],
)
def test_a_class_that_would_not_be_the_same_in_a_worker_is_refused(cell, tmp_path, later, cause):
    cell("N = thing = 1")
    cell("class Quiz(Taskset):\n  size: int = N\n  def tasks(self): return [thing]\n  async def run(s, t, e): return 1")
    with pytest.raises(ConfigError, match=cause):
        taskset_id(cell(later).Quiz, tmp_path)


def test_keys_override_a_file_as_flags_do_and_bad_ones_are_named(here):
    source = '[[source]]\nname = "{}"\nnum_examples = 9\nenv.taskset.id = "x.py"\n'
    file = here.write("e.toml", 'model = "a"\n' + source.format("one") + source.format("two"))
    keys = {"model": "b", "num_examples": 2, "env": {"agent": {"max_turns": 3}}}
    config = build_launch("two", file, [keys]).config
    [only] = config.source
    assert (config.model, only.name, config.of(only, "num_examples")) == ("b", "two", 2)
    assert only.env.seats["agent"].max_turns == 3 and "env" in keys
    with pytest.raises(ConfigError, match=r"evaluate\(\): num_exmples: unknown key; did you mean 'num_examples'"):
        evalstream.evaluate(file, num_exmples=1)
    with pytest.raises(ConfigError, match="nothing to evaluate"):
        evalstream.evaluate(model="m")
    with pytest.raises(TypeError, match="instances of evalstream"):
        evalstream.evaluate(file, monitors=[Monitor])
