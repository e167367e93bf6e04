"""The authoring API, through real runs."""

import json

import pytest
from aiohttp import web

from evalstream.system.json_values import digest
from rig.model import completion, failure, tool_call
from rig.tasksets import DIALOGUE, playing

OVERFLOW = "This model's maximum context length is 10 tokens. However, your messages resulted in 99 tokens."


def by_task(ws, name="run"):
    return {episode["task"]: episode for episode in ws.episodes(name)}


def test_every_kind_of_tool_call_gets_its_result_under_its_id(ws):
    calls = {
        "good": ("add", '{"a": 2, "b": "3"}'),
        "async": ("where", ""),
        "broken": ("add", '{"a": 2,'),
        "no object": ("add", "[2, 3]"),
        "unknown": ("ad", "{}"),
        "mistyped": ("add", '{"a": "two"}'),
        "raises": ("add", '{"a": -1}'),
        "huge": ("add", '{"a": 0}'),
    }
    signed = {"reasoning_content": "hm", "reasoning_details": [{"signature": "s1"}]}
    ws.model.script = lambda r: "done" if r.turn else tool_call(*calls[r.first], id=f"id {r.first}", **signed)
    body = f"""
        def add(a: int, b: int = 0) -> int:
            '''Add two numbers.'''
            if a < 0:
                raise ValueError("too low")
            return a + b if a else "x" * 9_000_000
        async def where():
            return {{"room": "hall"}}
        return await episode.chat(tools=[add, where]).say({list(calls)}[task["i"]]) == "done"
    """
    ws.eval(ws.taskset(playing(body, size=len(calls))))
    assert ws.source()["reward"]["mean"] == 1
    second = {request.first: request.messages for request in ws.model.requests if request.turn}
    assert all(messages[2]["tool_call_id"] == f"id {case}" for case, messages in second.items())
    results = {case: messages[2]["content"] for case, messages in second.items()}
    assert (results["good"], results["async"]) == ("5", '{"room":"hall"}')
    for case, expected in {
        "broken": 'must be a JSON object, but were: {"a": 2,',
        "no object": "must be a JSON object",
        "unknown": "did you mean 'add'",
        "mistyped": "a: Input should be a valid integer",
        "raises": "ValueError: too low",
        "huge": "over the limit of 8 MiB",
    }.items():
        assert expected in results[case]
    assert signed.items() <= second["good"][1].items()
    assert json.loads(second["broken"][1]["tool_calls"][0]["function"]["arguments"]) == {}
    schema = ws.model.requests[-1].body["tools"][0]["function"]
    assert (schema["description"], schema["parameters"]["required"]) == ("Add two numbers.", ["a"])


@pytest.mark.slow
def test_a_limit_is_an_outcome_that_stays_scored_on_resume(ws):
    def script(request):
        if request.first == "context" and request.turn:
            return failure(400, OVERFLOW)
        if request.first == "length":
            return completion(None, "length", reasoning="so far so good")
        return completion("more", usage=(500, 500) if request.first == "tokens" else (1, 1))

    ws.model.script = script
    body = """
        chat, case = episode.chat(), ["turns", "tokens", "context", "length", "caught"][task["i"]]
        if case == "length":
            return await chat.say(case) == "" and chat.reply.reasoning == "so far so good"
        try:
            while True:
                await chat.say(case)
        except LimitReached as limit:
            if case == "caught":
                return Score(0.5, answer=limit.stop)
            raise
    """
    flags = ws.taskset(playing(body, size=5)), "--env.agent.max_turns", 3, "--env.agent.max_total_tokens", 1500
    ws.eval(*flags)
    found = [(e["stop"], e["reward"], len(e["turns"])) for _, e in sorted(by_task(ws).items())]
    assert found == [
        ("max_turns", 0, 3),
        ("max_tokens", 0, 2),
        ("context", 0, 1),
        ("length", 1, 1),
        ("max_turns", 0.5, 3),
    ]
    assert ws.source()["truncated"] == 5
    assert len(ws.model.requests) == 11
    assert "Nothing is owed" in ws.eval(*flags, "--resume").err
    assert len(ws.model.requests) == 11


def test_what_is_not_the_policys_fault_is_an_error_and_never_a_zero(ws):
    ws.model.script = lambda r: {"bad": failure(400, "filtered"), "long": failure(400, OVERFLOW)}.get(r.first, "ok")
    body = """
        i = task["i"]
        if i < 2:
            try:
                await episode.chat().say(["bad", "long"][i])
            except Exception:
                return 0
        if i == 2:
            raise KeyError("gold")
        if i == 3:
            return Score(1, info={"handle": object(), "odd": float("nan"), 3: {1, 2}, "half": "\\ud83d"})
        return [float("nan"), float("inf"), None, "1", Score(1, metrics={"m": float("nan")})][i - 4]
    """
    finished = ws.eval(ws.taskset(playing(body, size=9)), status=1)
    episodes = by_task(ws)
    info = episodes.pop("t3")["info"]
    assert (info["odd"], info["3"], info["half"]) == (None, [1, 2], "\ufffd")
    assert {(episode["status"], episode["reward"]) for episode in episodes.values()} == {("error", None)}
    assert "KeyError: 'gold'" in episodes["t2"]["error"]["message"]
    assert "own.py" in episodes["t2"]["error"]["traceback"]
    source = ws.source()
    assert source["error_types"] == {"ProviderError": 2, "TasksetError": 1, "ScoreError": 5}
    assert (source["reward"]["mean"], source["reward"]["bounds"]) == (1, [1 / 9, 1])
    assert finished.err.splitlines()[-1] == "evalstream eval --resume outputs/run"


def test_odd_characters_survive_the_wire_the_stream_and_a_resume(ws):
    odd = "a\ud83db\u2028c\x85d\x00e\x1b[2J"
    clean = odd.replace("\ud83d", "\ufffd")
    raw = json.dumps(completion(odd))
    ws.model.script = lambda r: failure(400, odd) if r.number == 1 else web.Response(text=raw)
    code = f"""
        class Odd(Taskset):
            def tasks(self):
                yield {{"text": {odd!r}}}
            async def run(self, task, episode):
                chat = episode.chat()
                return [await chat.say(task["text"]) for _ in range(2)] == [{clean!r}] * 2
    """
    assert "\x1b" not in ws.eval(ws.taskset(code), status=1).err
    ws.eval("own.py", "--resume")
    assert ws.source()["reward"]["mean"] == 1
    assert [message["content"] for message in ws.model.requests[2].messages] == [clean] * 3
    assert len(ws.model.requests) == 3


@pytest.mark.slow
def test_each_seat_has_its_own_model_key_sampling_and_figures(ws, models):
    judge = models(lambda request: completion("YES", usage=(100, 1)), name="wise")
    body = """
        with episode.phase("setup"):
            prompt = f"deal {episode.rng.random()}"
        await episode.chat().say(prompt)
        await episode.chat("rival").say("your move")
        episode.phase("scoring")
        verdict = await episode.complete([{"role": "user", "content": "good?"}], seat="judge")
        return Score(verdict.text == "YES", seats={"agent": 2, "rival": -2}, metrics={"moves": task["i"]})
    """
    header = 'seats = {"agent": "policy", "rival": "opponent", "judge": "judge"}'
    flags = [ws.taskset(playing(body, size=2, header=header)), "-r", 2, "--sampling.temperature", 0.7]
    assert "a judge needs a model of its own" in ws.eval(*flags, status=2).err
    flags += ["--env.judge.client.base_url", judge.url, "--client.api_key_var", "MY_KEY", "--client.headers.X-A", "b"]
    ws.eval(*flags, env={"MY_KEY": "sk-policy-key"})
    assert {(r.headers.get("Authorization"), r.body.get("temperature")) for r in ws.model.requests} == {
        ("Bearer sk-policy-key", 0.7)
    }
    assert {(r.body["model"], r.body.get("temperature")) for r in judge.requests} == {("wise", None)}
    assert not any({"Authorization", "X-A"} & request.headers.keys() for request in judge.requests)
    source = ws.source()
    assert (source["usage"]["calls"], source["usage"]["prompt_tokens"], source["metrics"]) == (4, 40, {"moves": 0.5})
    assert source["seats"]["judge"]["usage"]["prompt_tokens"] == 400
    assert [source["seats"][seat]["reward"]["mean"] for seat in ("agent", "rival")] == [2, -2]
    assert [record["name"] for record in ws.records("phase")].count("scoring") == 4

    deals = {request.last for request in ws.model.requests if "deal" in request.last}
    ws.model.requests.clear()
    ws.eval(*flags, "--env.judge.max_turns", 1, "--sampling.top_p", 0.5, name="other")
    assert len(deals) == 4
    assert deals == {request.last for request in ws.model.requests if "deal" in request.last}


def test_a_chain_runs_in_order_stops_at_an_error_and_resumes_from_it(ws):
    ws.model.script = lambda r: failure(400, "no") if r.last.startswith("b1") else f"re {r.last[:2]}"
    code = """
        class Story(Taskset):
            def tasks(self):
                for name in "abc":
                    yield Chain({"name": f"{name}{i}"} for i in range(3))
            async def run(self, task, episode):
                seen = [(link.task["name"], link.score.info["reply"]) for link in episode.earlier]
                return Score(1, info={"reply": await episode.chat().say(f"{task['name']} {seen}")})
    """
    ws.eval(ws.taskset(code), "-n", 2, status=1)
    assert sorted(request.last[:2] for request in ws.model.requests) == ["a0", "a1", "a2", "b0", "b1"]
    assert [ws.source()[key] for key in ("planned", "scored", "errors", "owed")] == [6, 4, 1, 2]
    ws.model.script, ws.model.requests = (lambda request: "late"), []
    ws.command("eval", "--resume", "outputs/run")
    assert [r.last for r in ws.model.requests] == ["b1 [('b0', 're b0')]", "b2 [('b0', 're b0'), ('b1', 'late')]"]


def test_the_stream_stores_each_message_and_token_once(ws):
    def script(request):
        return completion("y" * 200) | {"prompt_token_ids": list(range(100 * len(request.messages)))}

    ws.model.script = script
    body = """
        messages = [{"role": "system", "content": "s" * 5000}]
        for turn in range(20):
            messages.append({"role": "user", "content": f"{turn}" + "x" * 200})
            messages.append((await episode.complete(messages)).as_message())
        await episode.complete([*messages[:3], {"role": "user", "content": "a branch"}])
        return 1
    """
    ws.eval(ws.taskset(playing(body)))
    *line, branch = ws.records("turn")
    assert [(turn["keep"], len(turn["messages"])) for turn in line] == [(0, 2)] + [(1 + 2 * i, 1) for i in range(1, 20)]
    assert {(len(turn["prompt_token_ids"]), turn["trace"]) for turn in line} == {(200, 0)}
    assert (branch["keep"], branch["trace"], len(ws.model.requests[-1].messages)) == (3, 1, 4)


@pytest.mark.slow
def test_tasks_are_keyed_by_content_and_chosen_by_hash_and_never_share_state(ws):
    code = """
        import dataclasses, itertools
        @dataclasses.dataclass
        class Task:
            words: list
        class Many(Taskset):
            endless: bool = False
            def tasks(self):
                return (Task([i // 2]) for i in (itertools.count() if self.endless else range(40)))
            def tags(self, task):
                return {"even": task.words[0] % 2 == 0}
            async def run(self, task, episode):
                task.words.append("mine")
                return len(task.words) == 2
    """
    ws.eval(ws.taskset(code), "-n", 3, "-r", 2, "--env.taskset.endless")
    keys = [[digest({"words": [i]}) + suffix for suffix in ("", "~2")] for i in range(20)]
    assert set(by_task(ws)) == {*keys[0], keys[1][0]}
    assert ws.source()["reward"]["mean"] == 1
    assert {tag: found["scored"] for tag, found in ws.source()["tags"].items()} == {"even=True": 4, "even=False": 2}
    ws.eval("own.py", "-n", 5, "--shuffle", "--seed", 7, name="shuffled")
    ranked = sorted((key for pair in keys for key in pair), key=lambda key: digest([7, key]))
    assert set(by_task(ws, "shuffled")) == set(ranked[:5])


@pytest.mark.slow
def test_a_cap_that_never_fitted_is_lowered_on_later_turns_too(ws):
    complaint = "max_tokens is too large: 32768. This model supports at most 16384 completion tokens."
    ws.model.script = lambda request: failure(400, complaint) if request.body["max_tokens"] > 16384 else "ok"
    finished = ws.eval(ws.taskset(DIALOGUE), "-n", 1, "--sampling.max_completion_tokens", 32768)
    assert (ws.source()["reward"]["mean"], ws.source()["usage"]["lowered_caps"]) == (1, 4)
    assert "4 calls had their token cap lowered" in finished.out


@pytest.mark.slow
def test_replicas_of_different_weights_are_not_averaged(ws, models):
    other = models()
    ws.model.listing[0]["root"], other.listing[0]["root"] = "/ckpt/100", "/ckpt/200"
    both = json.dumps([ws.model.url, other.url])
    assert "different weights" in ws.eval(ws.taskset(DIALOGUE), "--client.base_url", both, status=1).err
    assert not ws.model.requests


def test_a_worker_without_tools_or_sandboxes_does_not_load_pydantic(ws):
    body = "import sys\nawait episode.chat().say('hi')\nreturn 'pydantic' not in sys.modules"
    ws.eval(ws.taskset(playing(body, header="path: pathlib.Path | None = None")), "--env.taskset.path", "rows")
    assert ws.source()["reward"]["mean"] == 1
