"""Sweeps through the real command."""

import asyncio
import json
import math
import signal
from collections import Counter

import pytest

from launcher.commands import compare, table
from rig.model import failure, never
from rig.workspace import wait_until

QUIZ = """
class Quiz(Taskset):
    topic: str = "t"
    size: int = 4

    def tasks(self):
        return [{"topic": self.topic, "number": number} for number in range(self.size)]

    async def run(self, task, episode):
        reply = await episode.chat().say(f"{task['topic']} {task['number']} {os.environ.get('B_KEY', '')}")
        return reply == "right"
"""


@pytest.fixture(autouse=True)
def quiz(ws):
    ws.taskset(QUIZ)
    ws.model.listing = [{"id": name} for name in "abcd"]


def calls(model):
    return Counter(request.body["model"] for request in model.requests)


def wilson(passes, tasks, z=1.959964):
    half = z * math.sqrt(passes * (tasks - passes) / tasks + z * z / 4)
    return [(passes + z * z / 2 + sign * half) / (tasks + z * z) for sign in (-1, 1)]


@pytest.mark.slow
def test_four_models_on_six_sources_are_killed_resumed_and_tabled(ws, capsys):
    groups = {"s0": "math", "s1": "math", "s2": "math", "s3": "code", "s4": "code", "s5": None}
    blocks = (
        f'[[source]]\nname = "{name}"\nenv.taskset = {{id = "own.py", topic = "{name}", size = 20}}\n'
        + (f'group = "{group}"\n' if group else "")
        for name, group in groups.items()
    )
    ws.write("six.toml", "".join(blocks))

    def passes(model, source):
        return 1 + 4 * "abcd".index(model) + int(source[1])

    def answer(request):
        source, number = request.last.split()
        return "right" if int(number) < passes(request.body["model"], source) else "wrong"

    ws.model.script = lambda request: answer(request) if request.number < 200 else never()
    running = ws.start("@", "six.toml", "--sweep", "model=a,b,c,d", "-c", 8)
    wait_until(lambda: len(ws.model.requests) == 208)  # so the 200 replies are on record, and all 8 places hang
    assert ws.model.most_in_flight == 8
    assert len(running.descendants("env_server")) == 6
    running.signal(signal.SIGKILL)
    running.wait()
    wait_until(lambda: not ws.survivors())

    ws.model.script = answer
    printed = json.loads(ws.command("eval", "--resume", "outputs/run", "--json").out)["runs"]
    assert len(ws.model.requests) == 4 * 6 * 20 + 8
    assert list(printed) == list("abcd")
    for model, row in printed.items():
        for name, cell in {**row["groups"], None: row["average"]}.items():
            counts = [passes(model, source) for source, group in groups.items() if name in (None, group)]
            mean = sum(counts) / 20 / len(counts)
            below, above = (
                math.sqrt(sum((wilson(count, 20)[side] - count / 20) ** 2 for count in counts)) / len(counts)
                for side in (0, 1)
            )
            assert [cell["mean"], *cell["ci95"]] == pytest.approx([mean, mean - below, mean + above], abs=1e-6)

    table.main([str(ws.folder()), "--baseline", "a", "--json"])
    against_a = json.loads(capsys.readouterr().out)["runs"]
    for model in "bcd":
        compare.main([str(ws.folder("run/a")), str(ws.folder(f"run/{model}")), "--json"])
        for source, paired in json.loads(capsys.readouterr().out)["sources"].items():
            cell = against_a[model]["sources"][source]
            assert printed[model]["sources"][source]["mean"] == cell["mean"] == pytest.approx(paired["mean_b"])
            assert (cell["difference"], cell["p_value"]) == (paired["difference"], paired["p_value"])
    assert not ws.survivors()


def test_one_variant_fails_and_the_others_finish_and_keys_stay_apart(ws, models):
    other = models(lambda request: failure(401, "no such key"), "b")
    ws.write(
        "sweep.toml",
        f"""
        [[variant]]
        name = "good"
        model = "a"
        [[variant]]
        name = "locked"
        client = {{base_url = "{other.url}", api_key_var = "B_KEY"}}
        [[variant]]
        name = "broken"
        model = "c"
        env.taskset.size = "many"
        """,
    )
    env = {"A_KEY": "the-first-key", "B_KEY": "the-second-key"}
    done = ws.eval("own.py", "@", "sweep.toml", "--client.api_key_var", "A_KEY", status=1, env=env)
    assert ws.summary("run/good")["status"] == "complete"
    assert ["good", "0.000"] in [line.split() for line in done.out.splitlines()]
    assert "broken: error:" in done.err and "locked: Stopped:" in done.err
    assert done.err.endswith("Not complete: locked, broken. To resume:\nevalstream eval --resume outputs/run\n")
    for model, key in ((ws.model, "the-first-key"), (other, "the-second-key")):
        assert {request.headers["Authorization"] for request in model.requests} == {f"Bearer {key}"}
    assert not any("key" in request.last for request in ws.model.requests)  # the env-server never had it

    other.script = lambda request: "right"
    ws.command("eval", "--resume", "outputs/run", "--env.taskset.size", 4, env=env)
    assert calls(ws.model) == {"a": 4, "c": 4}
    assert ws.source("run/locked")["reward"]["mean"] == 1


@pytest.mark.slow
def test_the_budget_is_for_all_variants_over_all_attempts(ws):
    flags = ["own.py", "--sweep", "model=a,b,c", "-c", 1, "--budget.max_tokens"]
    assert "the sweep has used 75 tokens" in ws.eval(*flags, 75, status=1).err  # 15 a call
    assert len(ws.model.requests) == 5
    ws.command("eval", "--resume", "outputs/run", "--budget.max_tokens", 105, status=1)
    assert len(ws.model.requests) == 7
    assert "already holds a run" in ws.eval(*flags, 1000, status=2).err


@pytest.mark.slow
def test_a_signal_stops_every_variant_and_a_shared_env_server_is_restarted_once(ws):
    held = {"on": True}

    async def slow(request):
        while held["on"]:
            await asyncio.sleep(0.01)
        return "right"

    ws.model.script = slow
    running = ws.start("own.py", "--sweep", "model=a,b", "--env.taskset.size", 200, "-c", 400)
    wait_until(lambda: calls(ws.model) == {"a": 200, "b": 200})
    [server] = running.descendants("env_server")
    server.kill()
    addresses = [ws.folder(f"run/{name}") / "configs/attempt_1/resolved/envs/eval/own.address" for name in "ab"]
    wait_until(lambda: all(len(ws.records("start", f"run/{name}")) > 200 for name in "ab"))
    assert len({path.read_text() for path in addresses}) == 1
    running.signal(signal.SIGTERM)
    wait_until(lambda: "SIGTERM" in running.err)
    held["on"] = False
    done = running.wait(143)
    assert done.out.startswith("run") and sum(calls(ws.model).values()) == 400
    assert [len(ws.records("turn", f"run/{name}")) for name in "ab"] == [200, 200]
    wait_until(lambda: not ws.survivors())


def test_a_dry_run_and_a_refused_sweep_write_nothing(ws):
    done = ws.eval("own.py", "--sweep", "env.taskset.topic=x,y", "-m", "a", "--dry-run", "--json")
    plans = json.loads(done.out)["variants"]
    assert {name: plan["sources"]["own"]["prompt"][0]["content"] for name, plan in plans.items()} == {
        "topic-x": "x 0 ",
        "topic-y": "y 0 ",
    }
    assert "has no option 'sise'" in ws.eval("own.py", "--sweep", "model=a,b", "--env.taskset.sise", 1, status=2).err
    assert not ws.model.requests and not ws.folder().exists()
