"""Which recorded request, if any, a program's request stands for on a replay."""

import pytest

from env_server.endpoint.recorded_requests import RecordedRequests, ReplayMismatch
from evalstream.store.records import Result, Start
from orchestrator.replay.cache import ReplayCache

THEN, NOW = "Sat Dec 26 2026 in /tmp/a1", "Mon Jan 04 2027 in /tmp/b2"


def prompt(day, task, *exchanges):
    messages = [{"role": "system", "content": f"Today is {day}"}, {"role": "user", "content": task}]
    for reply, output in exchanges:
        messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": output}]
    return messages


def sent(results, *prompts, tools=b"[]", replies=(), task=""):
    """What one run of the program sends the model for these prompts. It adds to `results`."""
    folder = "/tmp/b2" if results else "/tmp/a1"
    requests = RecordedRequests("program:1", dict(results), results.__setitem__, task, [folder])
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


SIBLINGS = [
    ("read /a", "read /b"),
    ("read /tmp/a1/x", "read /tmp/b2/y"),
    ("part 1", "part 2"),
    ("move 1 to 2", "move 2 to 1"),
    ("count the cats", "count the dogs"),
    ("on Dec 26 2026 3 times", "on Dec 26 2026 4 times"),
]
DATED = ("on 2020-01-01", "on 2020-01-02")


@pytest.mark.parametrize("tasks", [*SIBLINGS, DATED])
def test_parallel_sub_agents_each_get_their_own_in_any_order(tasks):
    a, b = tasks
    sent(results := {}, prompt(THEN, a), prompt(THEN, b), prompt(THEN, a, ("ls", "old")))
    again = sent(results, prompt(NOW, b), prompt(NOW, b, ("ls", "new")), prompt(NOW, a), prompt(NOW, a, ("ls", "new")))
    assert again == [prompt(THEN, b), prompt(THEN, b, ("ls", "new")), prompt(THEN, a), prompt(THEN, a, ("ls", "old"))]


def as_user(text):
    return [{"role": "user", "content": text}]


def as_system(text):
    return [{"role": "system", "content": text}, *as_user("go")]


def after_an_example(text):
    return [*as_user("an example"), {"role": "assistant", "content": "its answer"}, *as_user(text)]


@pytest.mark.parametrize("place", [as_user, as_system, after_an_example])
@pytest.mark.parametrize("tasks", SIBLINGS)
def test_a_sub_agent_that_had_not_asked_is_not_taken_for_its_sibling(tasks, place):
    a, b = map(place, tasks)
    sent(results := {}, a)
    assert sent(results, b, a) == [b, a]


@pytest.mark.parametrize(
    ("recorded", "new", "known"),
    [
        (["review 0a1b2c3d"], "review 4e5f6a7b", {}),
        (DATED, "on 2020-01-03", {}),
        (DATED[:1], DATED[1], {"replies": ["2020-01-01, 2020-01-02"]}),
        (DATED[:1], DATED[1], {"task": "2020-01-01, 2020-01-02"}),
    ],
)
def test_nor_for_one_with_another_id_or_a_date_that_it_was_given(recorded, new, known):
    sent(results := {}, *(prompt(THEN, task) for task in recorded))
    assert sent(results, prompt(NOW, new), **known) == [prompt(NOW, new)]


def test_nor_for_one_that_shares_its_past_and_got_another_instruction_from_the_model():
    start, a, b = prompt(THEN, "fix"), *(prompt(THEN, "fix", ("split", part)) for part in ("do 1", "do 2"))
    sent(results := {}, start, a)
    assert sent(results, start, b, replies=["do 1", "do 2"]) == [start, b]


@pytest.mark.parametrize(
    "asked",
    [
        [as_user(task) for task in DATED],
        [as_system(f"order {n}2345678") for n in "12"],
        [prompt(THEN, "fix"), prompt(THEN, "fix", ("ok", "part 1")), prompt(THEN, "fix", ("ok", "part 2"))],
    ],
)
def test_a_mistake_that_shows_only_when_the_sibling_asks_fails_the_episode_and_is_not_made_again(asked):
    *start, a, b = asked
    sent(results := {}, *start, a)
    with pytest.raises(ReplayMismatch):
        sent(results, *start, b, a)
    assert sent(results, *start, b, a) == [*start, b, a]


@pytest.mark.parametrize(
    ("place", "then", "now"),
    [
        (as_user, "<cwd>/tmp/a1</cwd><date>2026-12-26</date>", "<cwd>/tmp/b2</cwd><date>2027-01-04</date>"),
        (as_user, "<timezone>Etc/UTC</timezone>", "<timezone>Europe/Paris</timezone>"),
        (as_user, "2026-12-26T11:50:01.25+00:00", "2027-01-04T09:00:00Z"),
        (as_user, "Sat Dec 26 11:50:01 UTC 2026", "Mon Jan  4 09:00:00 CET 2027"),
        (as_user, "Saturday, December 26th, 2026 at 3:04 PM", "Monday, January 4th, 2027 at 11:00 AM"),
        (as_user, "Sat, 26 Dec 2026 (1798285848.98)", "Mon, 04 Jan 2027 (1799000000.1)"),
        (as_user, "26.12.2026 (Saturday) in /tmp/tmpab_12cd3/x", "4.1.2027 (Monday) in /tmp/tmp.A1b2C3d4E5/x"),
        (as_system, "session 6f1c2a9e-0b1d-4c55-9a3e-1f2e3d4c5b6a", "session 11111111-2222-4333-8444-555555555555"),
    ],
)
def test_a_new_date_or_folder_replays(place, then, now):
    sent(results := {}, place(then))
    assert sent(results, place(now)) == [place(then)]


def test_equal_requests_that_were_made_at_different_times_each_replay():
    first = sent(results := {}, *(prompt(f"10:00:0{n}", "vote") for n in range(3)))
    assert sent(results, *[prompt("11:00:00", "vote")] * 3) == first


def test_a_request_that_is_made_once_more_than_was_recorded_is_no_mistake():
    first = sent(results := {}, prompt(THEN, "fix"), prompt(THEN, "fix", ("ls", "old")))
    assert sent(results, prompt(NOW, "fix"), *[prompt(NOW, "fix", ("ls", "new"))] * 2) == [*first, first[1]]
