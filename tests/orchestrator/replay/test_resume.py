"""Resume is replay: nothing that reached the stream is asked for again, and nothing is mixed."""

import signal
from collections import Counter

import pytest

from rig.model import after, failure, never, tool_call
from rig.tasksets import DIALOGUE, QUIZ, playing
from rig.workspace import wait_until


def asked(model):
    return Counter(request.last for request in model.requests)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143)])
def test_a_run_killed_mid_episode_resumes_without_repeating_a_call(ws, number, status):
    ws.model.script = lambda request: never() if request.turn == 2 and request.last[0] != "0" else "ok"
    running = ws.start(ws.taskset(DIALOGUE), "-r", 2)
    wait_until(lambda: ws.model.in_flight == 4 and len(ws.episodes()) == 2)
    running.signal(number)
    if number == signal.SIGTERM:
        wait_until(lambda: "SIGTERM" in running.err)
        running.signal(number)
    running.wait(status)
    wait_until(lambda: not ws.survivors())
    before = (ws.folder() / "traces.jsonl").read_bytes()

    ws.model.script, ws.model.requests = (lambda request: "ok"), []
    assert "2 episodes rejoined, 4 owed" in ws.command("eval", "-R", "outputs/run").err
    assert sorted(asked(ws.model).elements()) == [f"{t}/{r}/{turn}" for t in (1, 2) for r in (0, 1) for turn in (2, 3)]
    assert (ws.folder() / "traces.jsonl").read_bytes().startswith(before)
    assert len(ws.records("episode")) == 6
    source = ws.source()
    assert (source["scored"], source["diverged"], source["reward"]["mean"]) == (6, 0, 1)
    assert (source["usage"]["calls"], source["usage"]["prompt_tokens"]) == (24, 240)


def test_counts_may_go_up_or_down_and_only_the_extra_is_run(ws):
    ws.eval(ws.taskset(QUIZ), "-n", 2, "--sampling.seed", 5, "--resume")
    ws.command("eval", "--resume", "outputs/run", "-n", 3, "-r", 2, "-c", 1, "--env.taskset.size", 9)
    assert asked(ws.model) == {"q0": 2, "q1": 2, "q2": 2}
    assert len({request.body["seed"] for request in ws.model.requests}) == 6
    ws.model.close()
    assert "Nothing is owed" in ws.command("eval", "--resume-path", "outputs/run", "-n", 1).err
    assert (ws.source()["planned"], ws.source()["usage"]["calls"], len(ws.episodes())) == (2, 2, 6)


def test_a_change_of_identity_is_refused_by_name_unless_allowed(ws):
    ws.model.listing = [{"id": "a", "root": "/ckpt/100"}, {"id": "b"}]
    ws.eval(ws.taskset(QUIZ), "-m", "a", "-n", 1)
    stream = (ws.folder() / "traces.jsonl").read_bytes()
    assert "--resume" in ws.eval("own.py", "-m", "a", status=2).err

    ws.taskset(QUIZ.replace('== "ok"', '!= "no"'))
    changed = "-m", "b", "--sampling.temperature=1", "--seed=3", "--env.taskset.word=z", "--env.agent.max_turns=2"
    refusal = ws.eval("own.py", "--resume", *changed, status=2).err
    for line in (
        'model was "a", and is now "b"',
        "sampling.temperature was unset, and is now 1.0",
        "seed was 0, and is now 3",
        'env.taskset.word was "q", and is now "z"',
        "max_turns was unset, and is now 2",
        "its code",
    ):
        assert line in refusal

    ws.taskset("# a comment, and the file has moved\n" + QUIZ.replace("\n", "\n\n"), "elsewhere/own.py")
    ws.model.listing[0]["root"] = "/ckpt/200"
    refusal = ws.eval("elsewhere/own.py", "--resume", "-m", "a", status=2).err
    assert '"/ckpt/100", and is now "/ckpt/200"' in refusal
    assert "its code" not in refusal
    assert (ws.folder() / "traces.jsonl").read_bytes() == stream
    assert [path.name for path in ws.folder().glob("configs/*")] == ["attempt_1"]

    assert "/ckpt/200" in ws.eval("own.py", "--resume", "-m", "a", "-n", 1, status=2).err  # with nothing owed, too
    assert "mixed" in ws.eval("elsewhere/own.py", "--resume", "-m", "a", "--allow-changes").out
    assert "/ckpt/200" in ws.summary()["changes"][0]
    assert asked(ws.model) == {"q0": 1, "q1": 1, "q2": 1, "q3": 1}


def test_rows_that_are_swapped_inserted_or_corrected_never_get_anothers_result(ws):
    code = """
        class Rows(Taskset):
            def tasks(self):
                return [line.split() for line in open("rows.txt")]
            def key(self, task):
                return task[0]
            async def run(self, task, episode):
                return await episode.chat().say(task[1]) == task[2]
    """
    ws.model.script = lambda request: request.last.upper()
    ws.write("rows.txt", "1 a A\n2 b wrong\n3 c C\n4 d D\n")
    ws.eval(ws.taskset(code))
    ws.write("rows.txt", "5 e wrong\n3 new C\n2 b B\n1 a A\n")
    assert "2 tasks changed" in ws.eval("own.py", "--resume").err
    assert asked(ws.model) == dict.fromkeys(["a", "b", "c", "d", "e", "new"], 1)
    assert {e["task"]: e["reward"] for e in ws.episodes()} == {"1": 1, "2": 1, "3": 0, "4": 1, "5": 0}
    assert [ws.source()[key] for key in ("scored", "diverged")] == [4, 0]
    assert ws.source()["reward"]["mean"] == 0.5


def test_tools_run_again_but_the_model_sees_their_first_results(ws):
    def script(request, down=True):
        if request.turn < 2:
            return tool_call("stamp", "{}")
        return failure(400, "down") if down else "done"

    body = """
        stamps = []
        def stamp():
            if task["i"] == 1 and os.path.exists("broken"):
                raise OSError("gone")
            stamps.append(time.time_ns())
            return stamps[-1]
        def fetch(name):
            open("fetched", "a").write(name)
            return time.time_ns()
        prompt = time.time_ns() if task["i"] == 2 else await episode.once(fetch, "x")
        await episode.chat(tools=[stamp]).say(f"{task['i']} {prompt}")
        return Score(1, metrics={"stamps": len(stamps)})
    """
    ws.model.script = script
    ws.eval(ws.taskset(playing(body, size=3)), status=1)
    last_tries = {request.first[0]: request.messages for request in ws.model.requests}
    ws.write("broken", "")
    ws.model.script, ws.model.requests = (lambda request: script(request, down=False)), []
    ws.eval("own.py", "--resume")
    for task in "01":
        assert [request.messages for request in ws.model.requests if request.first[0] == task] == [last_tries[task]]
    assert (ws.path / "fetched").read_text() == "xx"
    found = {e["task"]: (e.get("diverged", False), e["metrics"]["stamps"]) for e in ws.episodes()}
    assert found == {"t0": (False, 2), "t1": (True, 0), "t2": (True, 2)}


def test_concurrent_chats_and_repeated_requests_each_replay_their_own_reply(ws):
    body = """
        async def talk(name):
            chat = episode.chat()
            return [await chat.say(name), await chat.say("go on")]
        replies = await asyncio.gather(talk("slow"), talk("fast"), talk("fast"))
        await episode.chat().say(str(replies))
        return 1
    """
    ws.model.script = lambda r: (
        failure(400, "no") if r.last[0] == "[" else after(0.2 * (r.last == "slow"), f"#{r.number}")
    )
    flags = ws.taskset(playing(body)), "--sampling.seed", 1
    ws.eval(*flags, status=1)
    first = ws.model.requests[-1].body
    ws.model.script, ws.model.requests = (lambda request: "ok"), []
    ws.eval(*flags, "--resume")
    assert [request.body for request in ws.model.requests] == [first]
    assert ws.source()["diverged"] == 0


@pytest.mark.slow
def test_a_rejected_reply_is_never_replayed_and_the_one_that_stood_is(ws, models):
    judge = models(lambda request: "mumble")
    body = """
        answer = await episode.chat().say("question")
        chat = episode.chat("judge")
        for _ in range(2):
            if await chat.say(f"grade {answer}") == "YES":
                return await episode.chat().say("thanks") == "ok"
            chat.reject()
        raise EpisodeError("no verdict")
    """
    ws.taskset(playing(body, header='seats = {"agent": "policy", "judge": "judge"}'))
    flags = "own.py", "--resume", "--env.judge.client.base_url", judge.url, "--env.judge.sampling.seed", 1
    ws.eval(*flags, status=1)
    judge.script = lambda request: "YES" if request.number == 3 else "mumble"
    ws.model.script = lambda request: failure(400, "no") if request.number == 1 else "ok"
    ws.eval(*flags, "--env.agent.retries.max_retries", 1, "--env.agent.retries.include", "ProviderError")
    assert asked(ws.model) == {"question": 1, "thanks": 2}
    assert [len(request.messages) for request in judge.requests] == [1] * 4
    assert len({request.body["seed"] for request in judge.requests}) == 4
    source = ws.source()
    assert (source["mended"], source["diverged"], source["seats"]["judge"]["usage"]["calls"]) == (1, 0, 4)


@pytest.mark.slow
def test_a_recorded_limit_is_raised_again_at_the_same_request(ws):
    body = """
        chat = episode.chat()
        try:
            await chat.say("first")
            await chat.say("second")
        except LimitReached:
            return os.path.exists("mended") or 1 / 0
    """
    ws.model.script = lambda request: failure(400, "context length exceeded") if request.turn else "ok"
    ws.eval(ws.taskset(playing(body)), status=1)
    ws.write("mended", "")
    ws.eval("own.py", "--resume")
    assert (ws.episodes()[0]["stop"], len(ws.model.requests)) == ("context", 2)


@pytest.mark.slow
def test_a_bare_resume_takes_the_newest_unfinished_twin_or_starts_anew(ws):
    flags = "eval", ws.taskset(QUIZ), "--client.base_url", ws.model.url, "--resume"
    ws.model.script = lambda request: failure(400, "no") if request.last == "q1" else "ok"
    ws.command(*flags, status=1)
    [unfinished] = (ws.path / "outputs").iterdir()
    assert unfinished.name.startswith("own--scripted--")
    ws.command(*flags, "--sampling.temperature", 1, status=1)
    ws.model.script, ws.model.requests = (lambda request: "ok"), []
    ws.command(*flags)
    assert (asked(ws.model), ws.summary(unfinished.name)["status"]) == ({"q1": 1}, "complete")
    ws.command(*flags)
    assert len(list((ws.path / "outputs").iterdir())) == 3


@pytest.mark.slow
def test_a_resume_that_finds_the_server_down_or_is_killed_while_starting_loses_nothing(ws):
    ws.eval(ws.taskset(QUIZ), "-n", 2)
    ws.model.routes["/v1/models"] = lambda raw: failure(503, "loading")
    down = ws.eval("own.py", "--resume", "-m", "scripted", "--client.wait_for_ready_timeout", 0, status=1)
    assert "no model server is ready" in down.err
    assert [ws.source()[key] for key in ("scored", "owed")] == [2, 2]
    starting = ws.spawn("eval", "--resume", "outputs/run", "--client.wait_for_ready_timeout", 600)
    wait_until(lambda: "Resuming" in starting.err)
    assert "in use by a live run" in ws.command("eval", "--resume", "outputs/run", status=2).err
    starting.signal(signal.SIGKILL)
    starting.wait()
    ws.model.routes.clear()
    ws.command("eval", "--resume", "--run.name", "run")
    assert asked(ws.model) == {"q0": 1, "q1": 1, "q2": 1, "q3": 1}


@pytest.mark.slow
def test_sources_may_be_added_dropped_and_brought_back(ws):
    ws.taskset(QUIZ)
    block = '[[source]]\nname = "{}"\nenv.taskset = {{id = "own.py", word = "{}", size = 1}}\n'
    ws.eval("@", ws.write("a.toml", block.format("a", "x")))
    ws.eval("@", ws.write("b.toml", block.format("b", "y")), "--resume")
    assert list(ws.summary()["sources"]) == ["b"]
    ws.eval("@", ws.write("changed.toml", block.format("a", "z")), "--resume", status=2)
    ws.eval("@", ws.write("ba.toml", block.format("b", "y") + block.format("a", "x")), "--resume")
    assert asked(ws.model) == {"x0": 1, "y0": 1}


@pytest.mark.slow
def test_a_corrected_task_or_tool_is_never_graded_on_what_the_old_one_said(ws):
    code = """
        class Facts(Taskset):
            def tasks(self):
                yield {"fact": open("fact.txt").read()}
            def key(self, task):
                return "only"
            async def run(self, task, episode):
                def look():
                    "Look it up."
                    return task["fact"]
                return await episode.chat(tools=[look]).say("go") == task["fact"]
    """
    ws.model.script = lambda request: request.last if request.turn else tool_call("look", "{}")
    ws.taskset(code)
    for fact in ("old", "new"):
        ws.write("fact.txt", fact)
        ws.eval("own.py", "--resume")
    assert (asked(ws.model), ws.source()["reward"]["mean"]) == ({"go": 1, "old": 1, "new": 1}, 1)
    assert "its code" in ws.eval(ws.taskset(code.replace("Look it up", "Never call this")), "--resume", status=2).err


@pytest.mark.slow
def test_a_seat_whose_model_came_from_its_endpoint_keeps_it(ws, models):
    rival = models(name="rival")
    ws.eval("kuhn-poker", "-n", 2, "--env.opponent.client.base_url", rival.url)
    ws.command("eval", "--resume", "outputs/run", "-n", 4)
    assert {request.body["model"] for request in rival.requests} == {"rival"}


@pytest.mark.slow
def test_a_judge_that_never_answered_can_be_replaced_and_the_answers_are_kept(ws):
    body = 'return await episode.chat("judge").say(await episode.chat().say("question")) == "ok"'
    ws.taskset(playing(body, header='seats = {"agent": "policy", "judge": "judge"}'))
    ws.model.listing = []
    ws.model.script = lambda request: failure(404, "no such model") if request.body["model"] == "wsie" else "ok"
    ws.eval("own.py", "-m", "m", "--env.judge.model", "wsie", status=1)
    ws.command("eval", "./own.py", "--resume", "outputs/run", "--env.judge.model", "wise")
    assert (asked(ws.model)["question"], ws.summary()["changes"]) == (1, [])
