"""Which recorded request, if any, a program's request stands for on a replay."""

import pytest

from env_server.endpoint.recorded_requests import RecordedRequests
from evalstream.store.records import Result, Start
from orchestrator.replay.cache import ReplayCache

THEN, NOW = "Sat Dec 26 2026 in /tmp/a1", "Mon Jan 04 2027 in /tmp/b2"


def prompt(day, task, *exchanges):
    messages = [{"role": "system", "content": f"Today is {day}"}, {"role": "user", "content": task}]
    for reply, output in exchanges:
        messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": output}]
    return messages


def sent(results, *prompts, tools=b"[]", replies=()):
    """What one run of the program sends the model for these prompts. It adds to `results`."""
    requests = RecordedRequests("program:1", dict(results), results.__setitem__)
    for reply in replies:
        requests.note({"role": "assistant", "content": reply})
    return [requests.settle(messages, tools, b"")[0] for messages in prompts]


def test_the_model_keeps_seeing_the_recorded_text():
    first = sent(results := {}, prompt(THEN, "fix"), prompt(THEN, "fix", ("ls", "old")))
    turns = [(), [("ls", "new")], [("ls", "new"), ("cat", "more")]]
    again = sent(results, *(prompt(NOW, "fix", *exchanges) for exchanges in turns))
    assert again == [*first, prompt(THEN, "fix", ("ls", "old"), ("cat", "more"))]


def test_another_reply_or_tool_or_instruction_is_asked_afresh():
    sent(results := {}, prompt(THEN, "fix"), prompt(THEN, "fix", ("ls", "out")))
    for other in (prompt(NOW, "fix", ("pwd", "out")), prompt(NOW, "break")):
        assert sent(dict(results), other) == [other]
    assert sent(results, prompt(NOW, "fix"), tools=b'[{"function":{"name":"new"}}]') == [prompt(NOW, "fix")]


@pytest.mark.parametrize(("digest", "day"), [("same", THEN), ("changed", NOW)])
def test_a_changed_task_gets_no_recorded_request(digest, day):
    sent(results := {}, prompt(THEN, "add 1"))
    cache, episode = ReplayCache(digest, None), (0.0, "source", 0, "task", 0)
    cache.feed(Start(*episode, "same", None))
    for name, value in results.items():
        cache.feed(Result(*episode, name, value))
    assert sent(cache.results, prompt(NOW, "add 1")) == [prompt(day, "add 1")]


@pytest.mark.parametrize("tasks", [("read /a", "read /b"), ("part 1", "part 2"), ("on 2020-01-01", "on 2020-01-02")])
def test_parallel_sub_agents_each_get_their_own_in_any_order(tasks):
    a, b = tasks
    sent(results := {}, prompt(THEN, a), prompt(THEN, b), prompt(THEN, a, ("ls", "old")))
    again = sent(results, prompt(NOW, b), prompt(NOW, b, ("ls", "new")), prompt(NOW, a), prompt(NOW, a, ("ls", "new")))
    assert again == [prompt(THEN, b), prompt(THEN, b, ("ls", "new")), prompt(THEN, a), prompt(THEN, a, ("ls", "old"))]


@pytest.mark.parametrize(
    ("recorded", "new", "replies"),
    [
        (["part 1", "part 2"], "part 3", []),
        (["count the cats"], "count the dogs", []),
        (["read /a"], "read /b", ["read /a", "read /b"]),
    ],
)
def test_a_sub_agent_that_had_not_asked_gets_no_other_request(recorded, new, replies):
    sent(results := {}, *(prompt(THEN, task) for task in recorded))
    assert sent(results, prompt(NOW, new), replies=replies) == [prompt(NOW, new)]
