"""The `eval` command as its user meets it."""

import itertools
import json
import os
import pty
import re
import subprocess
import sys
import time
import tomllib

import pytest

from rig.model import after, failure, never
from rig.tasksets import QUIZ, playing
from rig.workspace import strict_json, wait_until

SOURCE = '[[source]]\nname = "{}"\nenv.taskset = {{id = "own.py", word = "{}", size = {}}}\n'


def test_a_run_of_several_sources_leaves_the_documented_folder_and_no_process(ws):
    progress = re.compile(r"big: \d+/30 done, \d in flight, 0 errors, mean 1.000")

    async def script(request):
        while len(ws.model.requests) < 4 or (request.last == "a29" and not progress.search(running.err)):
            await after(0.02, None)
        return await after(0.02, "ok" if request.last[0] == "a" else "no")

    ws.taskset(QUIZ)
    ws.model.script = script
    text = "log.interval = 0.05\n" + SOURCE.format("big", "a", 30) + SOURCE.format("../sm all", "b", 6)
    running = ws.start("@", ws.write("two.toml", text), "-c", 4, "--json")
    finished = running.wait(0)
    assert json.loads(finished.out) == ws.summary()
    assert {name: source["reward"]["mean"] for name, source in ws.summary()["sources"].items()} == {
        "big": 1,
        "../sm all": 0,
    }
    assert finished.err.splitlines()[0] == f"Model: scripted at {ws.model.url}"
    assert progress.search(finished.err)
    assert ws.model.most_in_flight == 4
    assert sorted(request.last[0] for request in ws.model.requests[:4]) == list("aabb")

    configs, logs = ws.folder() / "configs/attempt_1", ws.folder() / "logs/attempt_1"
    addresses = {(configs / f"resolved/envs/eval/{name}.address").read_text() for name in ("big", "..-sm-all")}
    assert len(addresses) == 2
    assert all(re.fullmatch(r"tcp://127\.0\.0\.1:\d+", address) for address in addresses)
    assert "Serving" in (logs / "envs/eval/big.log").read_text()
    assert "Attempt 1" in (logs / "eval.log").read_text()
    assert "two.toml" in (configs / "command.txt").read_text()
    assert tomllib.loads((configs / "eval.toml").read_text())["model"] == "scripted"
    assert all(strict_json(path.read_bytes())["version"] == 1 for path in ws.folder().rglob("*.json"))
    assert not ws.survivors()


@pytest.mark.slow
def test_a_source_keeps_to_its_own_cap_and_calls_keep_to_the_rate(ws):
    times = []
    ws.model.script = lambda request: times.append(time.monotonic()) or after(0.3, "ok")
    ws.taskset(QUIZ)
    config = ws.write("one.toml", SOURCE.format("a", "a", 8) + "max_inflight = 2\n")
    ws.eval("@", config)
    assert ws.model.most_in_flight == 2
    ws.model.script = lambda request: times.append(time.time()) or "ok"
    ws.eval("own.py", "--client.requests_per_minute", 120, name="paced")
    assert times[-1] - ws.records("start", "paced")[0]["at"] >= 1.45


def test_a_mistake_gives_one_message_and_touches_nothing(ws):
    ws.eval(ws.taskset(QUIZ))
    before = ws.records()
    ws.write("bad.toml", '[[source]]\nenv.taskset.id = "own.py"\nenv.taskset.sise = 3\n')
    for flags, expected in {
        "@ bad.toml --clean": "error: bad.toml: source[0].env.taskset.sise: ",
        "gsm8kk": "did you mean 'gsm8k'",
        "own.py --env.taskset.size big": "error: --env.taskset.size: should be a valid integer, not 'big'",
        "own.py --env.agnet.max_turns 1": "did you mean 'agent'",
    }.items():
        finished = ws.eval(*flags.split(), status=2, name="run" if "clean" in flags else "new")
        [message] = finished.err.splitlines()
        assert expected in message
    assert [path.name for path in (ws.path / "outputs").iterdir()] == ["run"]
    assert ws.records() == before
    assert not ws.survivors()


@pytest.mark.slow
def test_clean_starts_again_but_never_deletes_what_is_not_a_run(ws):
    ws.eval(ws.taskset(QUIZ))
    assert "does not list" in ws.eval("own.py", "--clean", "-m", "scriptd", status=1).err
    assert len(ws.records("episode")) == 4
    ws.eval("own.py", "--clean", "-n", 1)
    assert len(ws.records("episode")) == len(ws.records("attempt")) == 1
    ws.write("outputs/notes/keep.txt", "mine")
    assert "left alone" in ws.eval("own.py", "--clean", name="notes", status=2).err
    assert (ws.folder("notes") / "keep.txt").exists()


def test_a_dry_run_shows_the_plan_and_a_prompt_and_calls_nothing(ws):
    finished = ws.eval(ws.taskset(QUIZ), "--dry-run", "-r", 3, "--env.taskset.word", "\x1b[31m")
    assert re.search(r"own +4 +3 +12", finished.out)
    assert "user: \\x1b[31m0" in finished.out
    assert not ws.model.requests
    assert not (ws.path / "outputs").exists()


def test_help_lists_the_named_tasksets_options(ws):
    ws.taskset(QUIZ.replace('word: str = "q"', 'word: str = "q"\n    "What each prompt starts with."'))
    text = ws.command("eval", "own.py", "--help").out
    assert re.search(r"--env\.taskset\.word TEXT +What each prompt starts with\. Default: q\.", text)
    assert "--client.base_url" in text


@pytest.mark.slow
def test_a_taskset_comes_from_a_module_or_an_entry_point(ws):
    ws.taskset(QUIZ, "site/pack/quiz.py")
    ws.write("site/pack-1.dist-info/METADATA", "Name: pack\nVersion: 1\n")
    ws.write("site/pack-1.dist-info/entry_points.txt", "[evalstream.tasksets]\npub-quiz = pack.quiz:Quiz\n")
    ws.write("both.toml", '[[source]]\nenv.taskset.id = "pub-quiz"\n[[source]]\nenv.taskset.id = "pack.quiz:Quiz"')
    path = os.pathsep.join(filter(None, [str(ws.path / "site"), os.environ.get("PYTHONPATH")]))
    ws.eval("@", "both.toml", env={"PYTHONPATH": path})
    assert {name: source["scored"] for name, source in ws.summary()["sources"].items()} == {"pub-quiz": 4, "Quiz": 4}


def test_warmup_episodes_run_first_and_stay_out_of_the_results(ws):
    ws.model.script = lambda request: after(0.5, "wrong") if request.number < 2 else "ok"
    ws.eval(ws.taskset(QUIZ), "--warmup", 2)
    turns = ws.records("turn")
    assert [turn["rollout"] for turn in turns] == [-1, -1, 0, 0, 0, 0]
    source = ws.source()
    assert (len(ws.records("episode")), source["reward"]["mean"], source["usage"]["calls"]) == (4, 1, 4)
    assert source["timing"]["latency"]["max"] == max(turn["seconds"] for turn in turns[2:])
    assert ws.summary()["usage"]["calls"] == 6


@pytest.mark.parametrize("closed", [0, 1, 2])
@pytest.mark.slow
def test_a_closed_standard_stream_does_not_disturb_a_command(ws, closed):
    started = {"preexec_fn": lambda: os.close(closed)}
    ws.eval("arithmetic", "-n", 1, **started)
    ws.command("rescore", "run", **started)
    server = ws.spawn("env-server", "arithmetic", "--address_file", "address", **started)
    wait_until((ws.path / "address").exists)
    server.process.terminate()
    server.wait(0)


def test_a_terminal_gets_a_live_table_and_then_the_results(ws):
    ws.model.script = lambda request: after(0.4, "ok")
    ours, theirs = pty.openpty()
    command = [sys.executable, "-P", "-m", "launcher", "eval", ws.taskset(QUIZ), "-c", "2", "--no-dashboard"]
    env = ws.env | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(
        [*command, "--client.base_url", ws.model.url], cwd=ws.path, env=env, stdout=theirs, stderr=theirs
    ):
        os.close(theirs)
        screen = b""
        for piece in itertools.takewhile(bool, map(read_or_nothing, itertools.repeat(ours))):
            screen += piece
    os.close(ours)
    assert b"in flight" in screen
    assert re.search(rb"own +1\.000", screen)


def read_or_nothing(fd):
    try:
        return os.read(fd, 4096)
    except OSError:  # how Linux ends a terminal
        return b""


def test_no_key_reaches_the_folder_the_console_or_a_child(ws):
    secrets = {"variable": "sk-in-a-variable", "header": "hdr-in-a-header", "url": "qry-in-the-url"}
    ws.write(
        "keys.toml",
        f"""
        client.base_url = "{ws.model.url}?key={secrets["url"]}"
        client.api_key_var = "MY_KEY"
        client.headers.X-Custom = "{secrets["header"]}"
        env.taskset.id = "own.py"
        """,
    )
    ws.taskset(playing('print(dict(os.environ))\nreturn await episode.chat().say("hi") == "ok"'))
    env = {"MY_KEY": secrets["variable"], "A_COPY": secrets["variable"], "OPENAI_API_KEY": "sk-not-for-this-host"}
    ws.model.script = lambda request: never()
    running = ws.spawn("eval", "@", "keys.toml", "--run.name", "run", env=env)
    wait_until(lambda: ws.model.requests)
    seen = [str((child.cmdline(), child.environ())) for child in running.descendants()]
    assert len(seen) >= 2
    running.close()

    ws.model.script = lambda request: failure(401, f"bad key: {request.headers} {request.raw.url}")
    refused = ws.command("eval", "--resume", "outputs/run", env=env, status=1)
    assert "bad key" in refused.err
    sent = str((ws.model.requests[-1].headers, ws.model.requests[-1].raw.url))
    assert all(secret in sent for secret in secrets.values())
    assert env["OPENAI_API_KEY"] not in sent
    seen += [refused.out, refused.err, *(path.read_text() for path in ws.folder().rglob("*") if path.is_file())]
    assert not [secret for secret in [*secrets.values(), env["OPENAI_API_KEY"]] if secret in "".join(seen)]

    (ws.path / "keys.toml").unlink()
    assert "give it again with --client.base_url" in ws.command("eval", "--resume", "outputs/run", status=2).err
