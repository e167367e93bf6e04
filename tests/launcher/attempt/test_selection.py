"""`[select]`, from a config to the tasks that are played."""

import importlib.util
import itertools
import random
from pathlib import Path

import pytest

from env_server.worker.task_index import TaskIndex
from evalstream import Chain, Taskset
from evalstream.errors import ConfigError
from launcher.attempt.selection import choice_for
from launcher.config.loader import Loader, load_eval
from launcher.config.syntax import EVAL
from rig.model import completion
from rig.workspace import wait_until


class Numbers(Taskset):
    size: int | None = 10

    def tasks(self):
        return ({"n": n, "id": 100 + n, "name": f"task-{n}"} for n in itertools.islice(itertools.count(), self.size))

    def key(self, task):
        return f"k{task['n']}"

    def tags(self, task):
        return {"parity": task["n"] % 2}

    async def run(self, task, episode):
        return 0


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def chosen(run="", source="", flags=(), taskset=None, warn=lambda warning: None):
    Path("my.toml").write_text(f'{run}\n[[source]]\nname = "s"\nenv.taskset.id = "any"\n{source}')
    config = load_eval(EVAL.parse(["@", "my.toml", *flags]), []).config
    tasks = TaskIndex(taskset or Numbers()).choose(*choice_for(config, config.source[0]), warn)
    return [int(task.key[1:]) if task.key[0] == "k" else task for task in tasks]


@pytest.mark.parametrize(
    "select, expected",
    [
        ('include.idx = [1, "7:"]', [1, 7, 8, 9]),
        ('include.idx = "0:2, 5"', [0, 1, 5]),
        ('include.idx = "::4"', [0, 4, 8]),
        ('include = {ids = [103], keys = ["k1"], names = ["task-5"], idx = 9}', [1, 3, 5, 9]),
        ('include.tags = ["parity=1"]\nexclude.names = ["task-3"]\nskip = 1\nlimit = 2', [5, 7]),
        ('exclude = {tags = ["parity=0"], idx = ":4"}', [5, 7, 9]),
    ],
)
def test_include_then_exclude_then_skip_then_limit(select, expected):
    assert chosen(f"[select]\n{select}") == chosen(source=f"[source.select]\n{select}") == expected


def test_select_shuffles_by_permutation_and_the_released_key_by_hash():
    order = list(range(1, 10))
    random.Random(3).shuffle(order)
    assert chosen("[select]\nexclude.idx = 0\nshuffle = true\nseed = 3\nskip = 2\nlimit = 4") == order[2:6]
    by_hash = chosen("shuffle = true")
    assert by_hash == [int(task.key[1:]) for task in TaskIndex(Numbers()).choose(-1, 0)]
    assert chosen("shuffle = true\nnum_examples = 3\nselect.skip = 2") == by_hash[2:5]
    assert chosen("select.shuffle = true", "shuffle = false") == list(range(10))
    assert chosen("shuffle = true", "select.shuffle = false") == list(range(10))


@pytest.mark.parametrize(
    "run, source, flags, count",
    [
        ("select.limit = 4", "num_examples = 2", (), 2),
        ("num_examples = 4", "select.limit = 2", (), 2),
        ("select.limit = 4", "select.skip = 1", (), 4),
        ("select.limit = 4", "select.limit = 2", ("-n", "-1"), 10),
        ("num_examples = 4", "num_examples = 2", ("--select.limit", "3"), 3),
        ("", "select.limit = 2", ("--source.s.num-examples", "5"), 5),
    ],
)
def test_the_count_has_two_names(run, source, flags, count):
    assert len(chosen(run, source, flags)) == count


def test_a_later_file_replaces_the_count_under_its_other_name():
    Path("more.toml").write_text("select.limit = 6")
    assert len(chosen("num_examples = 2", flags=("@", "more.toml"))) == 6


def test_a_sweep_replaces_the_count_under_its_other_name():
    Path("my.toml").write_text('select.limit = 6\n[[source]]\nenv.taskset.id = "any"\nselect.limit = 5')
    loader = Loader(EVAL, EVAL.parse(["@", "my.toml", "--sweep", "num_examples=1,2"]))
    configs = [loader.load_variant(variant, []).config for variant in loader.take_variants()]
    assert [choice_for(config, config.source[0])[0] for config in configs] == [1, 2]


def test_flags_take_bare_values():
    assert chosen(flags=("--select.include.idx", "0:2,7", "--select.exclude.ids", "101")) == [0, 7]


@pytest.mark.parametrize(
    "run, source, message",
    [
        ("num_examples = 2\nselect.limit = 2", "", "keep one of them"),
        ("", "num_examples = 2\nselect.limit = 2", "keep one of them"),
        ("select.include.idx = [-1]", "", "select.include.idx: '-1' should be a position"),
        ('select.exclude.idx = "5:5"', "", "names no position"),
        ('select.exclude.idx = "::0"', "", "names no position"),
        ('select.outcome = "failed"', "", "needs select.from_run"),
        ('select.from_run = "absent"', "", "select.from_run: there is no run at"),
    ],
)
def test_what_cannot_be_meant_is_refused(run, source, message):
    with pytest.raises(ConfigError, match=message):
        chosen(run, source)


def test_closed_positions_or_a_limit_bound_an_endless_taskset():
    endless = Numbers(size=None)
    assert sorted(chosen('[select]\ninclude.idx = "3:6"\nshuffle = true', taskset=endless)) == [3, 4, 5]
    assert chosen('[select]\ninclude.tags = ["parity=1"]\nlimit = 2', taskset=endless) == [1, 3]


def test_an_entry_that_names_no_task_gets_a_warning():
    warnings = []
    assert chosen('[select]\ninclude = {keys = ["k1", "kl"], idx = 40}\nexclude.tags = ["x"]', warn=warnings.append)
    assert warnings == [
        "select.include.idx: there is no task at position 40",
        "select.include.keys: no task has 'kl'",
        "select.exclude.tags: no task has 'x'",
    ]


def test_a_chain_is_chosen_whole_by_any_of_its_links():
    class Chains(Numbers):
        def tasks(self):
            tasks = list(super().tasks())
            return [Chain(tasks[:5]), Chain(tasks[5:])]

    links = chosen('select.include.names = ["task-7"]', taskset=Chains())
    assert len(links) == 5 and links[0] == 5


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("verifiers"), reason="needs the verifiers extra")
def test_the_tasks_and_their_order_are_those_of_verifiers():
    import verifiers.v1 as vf

    class Theirs(vf.Taskset[vf.Task]):
        def load(self):
            return [vf.Task(vf.TaskData(prompt="", id=str(100 + n), name=f"task-{n}")) for n in range(10)]

    include, exclude = {"idx": ["::2"], "ids": ["103"], "names": ["task-7"]}, {"idx": [4]}
    theirs = vf.SelectConfig(include=include, exclude=exclude, shuffle=True, seed=5, skip=1, limit=4)
    ours = """[select]\ninclude = {idx = ["::2"], ids = ["103"], names = ["task-7"]}\nexclude.idx = [4]
        shuffle = true\nseed = 5\nskip = 1\nlimit = 4"""
    assert chosen(ours) == [task.data.idx for task in Theirs(vf.TasksetConfig()).select(theirs)]


@pytest.mark.slow
def test_from_run_redoes_the_tasks_that_ended_so_under_another_prompt_on_a_standalone_server(ws):
    ws.write("rows.csv", "question,answer\nright,1\nwrong,1\nlong,1\nvague,1\n")
    replies = {"right": "1", "wrong": "2", "long": completion("1", "length"), "vague": "Who knows?"}
    ws.model.script = lambda request: next(reply for word, reply in replies.items() if word in request.last)
    taskset = "dataset", "--env.taskset.path", "rows.csv", "--env.taskset.grader", "numeric"
    ws.eval(*taskset, name="first")

    def among(outcome):
        flags = "--select.from_run", str(ws.folder("first")), "--select.outcome", outcome
        config = load_eval(EVAL.parse([*taskset, *flags]), []).config
        keys = choice_for(config, config.source[0])[2].among
        return [episode for episode in ws.episodes("first") if episode["task"] in keys]

    assert [episode["stop"] != "done" for episode in among("truncated")] == [True]
    assert among("unparsed") and all(episode["unparsed"] for episode in among("unparsed"))
    assert among("passed") and all(episode["reward"] == 1 for episode in among("passed"))
    failed = among("failed")
    assert len(failed) + len(among("passed")) == 4

    reworded = *taskset, "--env.taskset.prompt_template", "Again: {question}"
    server = ws.spawn("env-server", *reworded, "--address_file", "address")
    wait_until(lambda: (ws.path / "address").exists() or server.process.poll() is not None)
    assert server.process.poll() is None, server.err
    ws.model.requests = []
    select = "--select.from_run", "outputs/first", "--select.outcome", "failed", "--select.exclude.keys", "typo"
    done = ws.eval(*reworded, *select, "--serve.address", (ws.path / "address").read_text())
    asked = " ".join(request.last for request in ws.model.requests)
    assert len(ws.model.requests) == len(failed) and "Again: wrong" in asked and "right" not in asked
    assert "select.exclude.keys: no task has 'typo'" in done.err


def test_a_resume_may_change_the_selection_and_leaves_that_of_other_sources(ws):
    source = '[[source]]\nname = "{}"\nenv.taskset.id = "arithmetic"\n'
    ws.write("my.toml", "select = {limit = 2, skip = 1}\n" + source.format("a") + source.format("b"))
    ws.eval("@", "my.toml")
    ws.eval("a", "--resume", ws.folder(), "-n", 4, "--select.skip", 0)
    assert len(ws.model.requests) == 6
    ws.eval("--resume", ws.folder())
    assert len(ws.model.requests) == 6
    assert [source["scored"] for source in ws.summary()["sources"].values()] == [4, 2]
