"""What each view is told."""

import json
import shutil

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from evalstream.dashboard.state import open_runs, standings
from evalstream.dashboard.state.open_runs import NotReady
from evalstream.dashboard.state.run_directory import NotFound, RunDirectory
from evalstream.dashboard.views import table
from evalstream.dashboard.views.configs_and_logs import WINDOW
from evalstream.dashboard.views.histogram import histogram
from evalstream.errors import ConfigError
from evalstream.system.json_values import loads
from rig.streams import Stream
from rig.written_runs import write_run


def tasks(answer):
    return [row["task"] for row in answer["rows"]]


def test_the_list_gives_each_status_and_reads_only_the_streams_without_a_summary(tmp_path, ask):
    done, erred, live = (Stream(tmp_path / name, tasks=1) for name in ("done", "erred", "live"))
    killed = Stream(tmp_path / "killed", tasks=2)
    for stream, reward in ((done, 1.0), (erred, None)):
        stream.play(0, reward=reward)
        stream.finish()
        stream.folder.traces.write_bytes(stream.folder.traces.read_bytes().splitlines(keepends=True)[-1])
    killed.play(0)
    live.play(0, reply="long " * 300_000)
    for name, reason in (("trained", None), ("preempted", "interrupted by SIGTERM"), ("broke", "no trainer")):
        Stream(tmp_path / name, online=True).finish(reason)
    with live.running():
        runs = {run["id"]: (run["status"], run["sources"][0].get("scored")) for run in ask("runs")["runs"]}
        assert runs == {
            "done": ("complete", 1),
            "erred": ("incomplete", 0),
            "killed": ("interrupted", 1),
            "live": ("running", 1),
            "trained": ("complete", 0),
            "preempted": ("interrupted", 0),
            "broke": ("incomplete", 0),
        }


def test_a_killed_resume_is_read_from_its_stream_over_several_polls(tmp_path, ask, monkeypatch):
    monkeypatch.setattr(standings, "POLL_BYTES", 4000)
    stream = Stream(tmp_path / "run", tasks=30)
    stream.play(0)
    stream.finish()
    for task in range(1, 20):
        stream.play(task)
    polls = [ask("runs")["runs"][0] for _ in range(10)]
    seen = [(run["reading"], run["sources"][0]["scored"]) for run in polls]
    assert seen == sorted(seen, key=lambda poll: poll[1]) and set(seen) == {(True, 0), (False, 20)}


@pytest.mark.parametrize(
    ("reason", "status"), [(None, "incomplete"), ("a budget", "incomplete"), ("interrupted by SIGINT", "interrupted")]
)
def test_a_run_that_ended_by_itself_with_errors_is_not_called_interrupted(tmp_path, ask, reason, status):
    stream = Stream(tmp_path / "erred", tasks=1)
    stream.play(0, reward=None)
    stream.finish(reason)
    heading = ask("overview", run="erred")["run"]
    assert ask("runs")["runs"][0]["status"] == heading["status"] == status
    assert heading["stopped"] == reason and "--resume" in heading["resume"]


def test_a_run_without_a_plan_or_with_a_broken_summary_spoils_nothing(tmp_path, ask):
    starting, broken = Stream(tmp_path / "starting"), Stream(tmp_path / "broken")
    plan = starting.folder.plan.rename(tmp_path / "plan")
    starting.folder.traces.write_bytes(b"")
    broken.folder.summary().write_text('{"sources": {"quiz": 3}}')
    broken.add(b"not a record\n")
    with starting.running():
        assert {run["id"]: run.get("note") for run in ask("runs")["runs"]} == {"starting": "starting", "broken": None}
        with pytest.raises(NotReady, match="starting"):
            ask("overview", run="starting")
        plan.rename(starting.folder.plan)
        assert ask("overview", run="starting")["run"]["status"] == "running"
    assert ask("overview", run="broken")["run"]["damaged"] == {"count": 1, "lines": [2]}
    shutil.rmtree(broken.folder.path)
    with pytest.raises(NotFound, match="broken"):
        ask("overview", run="broken")


def test_runs_of_one_name_in_several_directories_keep_apart(tmp_path):
    for path in ("a/run", "b/outputs/run", "b/run", "c"):
        Stream(tmp_path / path)
    found = RunDirectory([tmp_path / name for name in "abc"]).scan()
    assert {id: folder.path.relative_to(tmp_path).as_posix() for id, folder in found.items()} == {
        "run": "a/run",
        "outputs/run~2": "b/outputs/run",
        "run~2": "b/run",
        "c~3": "c",
    }


def test_the_overview_agrees_with_the_summary_and_each_bar_with_the_table(tmp_path, ask):
    stream = Stream(tmp_path / "run", tasks=40, rollouts=3)
    stream.play(0, rollout=-1, reward=100.0)
    for number in range(115):
        reward = None if number % 17 == 0 else min(1.0, number % 13 / 10)
        stream.play(*divmod(number, 3), reward=reward, tokens=number**2 or None, seconds=number % 31 / 10)
    stream.finish()
    [source] = ask("overview", run="run")["sources"]
    assert source["summary"] == loads(stream.folder.summary().read_bytes())["sources"]["quiz"]
    for measure, bars in source["plots"].items():
        assert sum(bar["passed"] + bar["others"] for bar in bars) == source["summary"]["scored"] == 108
        for bar in bars:
            span = bar["low"] if bar["low"] == bar["high"] else f"{bar['low']}..{bar['high'] or ''}"
            found = [ask("episodes", run="run", show=show, **{measure: span})["total"] for show in ("passed", "failed")]
            assert found == [bar["passed"], bar["others"]]


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False) | st.integers(-50, 5000), min_size=1), st.booleans())
@example([0.0, -1.7000000000000001e308], False)
def test_every_value_falls_in_exactly_one_of_a_few_bars(values, discrete):
    bars = histogram(values, [], discrete=discrete)
    assert 1 <= len(bars) <= 24
    assert sum(bar.passed for bar in bars) == len(values)


def test_one_outlier_does_not_flatten_a_plot():
    *usual, tail = histogram([*range(500), 1e6], [])
    assert len(usual) >= 10 and (tail.high, tail.passed) == (None, 1)


def test_the_table_filters_sorts_and_pages(tmp_path, ask):
    stream = Stream(tmp_path / "run", tasks=60, sources=("quiz", "other"))
    for task in range(55):
        stream.play(task, tokens=task, reward=None if task == 3 else task % 2, stop="length" if task == 4 else "done")
    stream.play(0, source="other", unparsed=True)
    stream.play(55, digest="of an older version of the task")
    stream.start(56)
    stream.turn(56, prompt="  a long\nquestion ", reply="<think>hm</think>so far")

    def episodes(**filters):
        return ask("episodes", run="run", **filters)

    with stream.running():
        first = episodes()
        assert (first["total"], first["pages"]) == (58, 2)
        shown = [first["rows"][0][key] for key in ("task", "state", "prompt", "reply", "turns", "tokens")]
        assert shown == ["t56", "live", "a long question", "so far", 1, 5]
    assert tasks(episodes(show="unfinished")) == ["t55", "t56"]
    assert tasks(episodes(source="quiz", sort="-tokens", page=99)) == ["t4", "t3", "t2", "t1", "t0", "t55", "t56"]
    assert tasks(episodes(source="quiz", sort="task", tag="odd", tokens="..6")) == ["t1", "t3", "t5"]
    assert [tasks(episodes(show=show)) for show in ("error", "truncated", "unparsed")] == [["t3"], ["t4"], ["t0"]]
    for bad, message in (({"sort": "rewards"}, "did you mean"), ({"reward": "x"}, "a number"), ({"page": "x"}, "page")):
        with pytest.raises(ConfigError, match=message):
            episodes(**bad)


def test_a_search_looks_at_text_alone_and_takes_in_what_lands_later(tmp_path, ask):
    stream = Stream(tmp_path / "run", tasks=9)
    stream.play(0, reply='She said "ÉCLAIR\\n"')
    stream.play(1, reply={"content": "", "reasoning": "a hidden Needle"})
    stream.play(2, reply={"tool_calls": [{"function": {"name": "grep", "arguments": '{"for": "needle"}'}}]})
    stream.play(3, reward=None)
    stream.play(4, prompt="日本語")

    def search(text):
        return sorted(tasks(ask("episodes", run="run", q=text)))

    expected = {'"éclair\\n': ["t0"], "NEEDLE": ["t1", "t2"], "on fire": ["t3"], "本": ["t4"], "T4": ["t4"], "role": []}
    assert {text: search(text) for text in expected} == expected
    stream.play(5, prompt="needles")
    assert search("NEEDLE") == ["t1", "t2", "t5"]


@pytest.mark.parametrize("gap", [" ", "\n\t ", "\u00a0", "\x1f"], ids=ascii)
def test_a_phrase_is_found_and_quoted_however_it_is_spaced(tmp_path, ask, gap):
    stream = Stream(tmp_path / "run", tasks=3)
    stream.play(0, reply=f"İİ Two{gap}words  here")
    stream.play(1, reply={"tool_calls": [{"function": {"name": "say", "arguments": json.dumps([f"two{gap}words"])}}]})
    stream.play(2, reply="two more words")
    rows = ask("episodes", run="run", q="two words", sort="task")["rows"]
    assert [tuple(row["snippet"]) for row in rows] == [("İİ ", "Two words", " here"), ("", "two words", "")]


def test_a_large_run_is_read_and_searched_in_slices_that_report_progress(tmp_path, ask, monkeypatch):
    monkeypatch.setattr(open_runs, "SLICE_BYTES", 4000)
    monkeypatch.setattr(table, "SLICE_BYTES", 4000)
    stream, reports = Stream(tmp_path / "run", tasks=30), []
    for task in range(30):
        stream.play(task)
    for _ in range(30):
        try:
            answer = ask("episodes", run="run", q="question 2")
            break
        except NotReady as waiting:
            reports.append((str(waiting), waiting.progress))
    assert answer["total"] == 11
    assert reports == sorted(reports) and {doing for doing, _ in reports} == {"Reading the run", "Searching"}


def test_curves_keep_the_last_loss_of_a_step_and_every_epoch_s_fate(tmp_path, ask):
    stream = Stream(tmp_path / "run", tasks=2, online=True)
    for step, rewards, status in ((0, [0, 0], "complete"), (10, [1], "cancelled"), (30, [], "started")):
        stream.epoch(step, "started")
        for task, reward in enumerate(rewards):
            stream.play(task, reward=reward)
        stream.epoch(step, status)
    stream.epoch(20, "skipped", "behind")
    for step, loss in ((1, 3.0), (2, 9.0), (3, 8.0), (2, 2.0), (3, float("nan")), ("x", 1)):
        stream.metric("train", step=step, loss=loss)
    stream.metric("link", monitor="good", url="https://platform.invalid/run")
    stream.metric("link", monitor="bad", url="javascript:alert(1)//http://x")
    answer = ask("overview", run="run")
    assert answer["loss"] == [[1, 3.0], [2, 2.0]]
    assert answer["run"]["links"] == [{"monitor": "good", "url": "https://platform.invalid/run"}]
    assert [(e["step"], e["status"], [s["reward"]["mean"] for s in e["sources"]]) for e in answer["epochs"]] == [
        (0, "complete", [0]),
        (10, "cancelled", [1]),
        (20, "skipped", []),
        (30, "interrupted", [None]),
    ]
    assert ask("compare", a="run", b="run", b_step=10)["a"]["step"] == 0  # the latest that owes nothing
    for step in range(4, 3000):
        stream.metric("train", step=step, loss=50 if step == 1234 else 1)
    loss = ask("overview", run="run")["loss"]
    assert len(loss) <= 1002 and [1234, 50] in loss


def test_a_comparison_warns_as_the_command_does_when_the_judges_differ(tmp_path, ask):
    write_run(tmp_path / "a", {"quiz": [0] * 8})
    other = {"env.judge.model": "kinder", "env.agent.model (the root that its server reports)": "only here"}
    write_run(tmp_path / "b", {"quiz": [1] * 8}, identity=other)
    for _ in range(2):  # the second answer is made from what the first kept
        [source] = ask("compare", a="a", b="b")["sources"]
        assert [note[:17] for note in source["notes"]] == ["The judges differ"]
        assert source["config"] == [["env.judge.model", "j", "kinder"]]


def test_a_transcript_says_when_part_of_it_is_lost(tmp_path, ask):
    stream = Stream(tmp_path / "run")
    stream.play(0)
    stream.land(1, turns=["lost"])
    assert [ask("episode", run="run", source="quiz", task=task)["damaged"] for task in ("t0", "t1")] == [False, True]


def test_a_long_log_is_read_from_its_end_in_whole_lines(tmp_path, ask):
    stream = Stream(tmp_path / "run")
    text = "".join(f"línea {number}\n" for number in range(WINDOW // 10))
    for attempt, content in ((2, "older"), (10, text)):
        stream.folder.logs(attempt).mkdir(parents=True)
        (stream.folder.logs(attempt) / "eval.log").write_text(content, encoding="utf-8")
    stream.folder.plan.write_text("the logs must be readable even so")
    last = ask("files", run="run", kind="logs")
    assert last["files"] == ["attempt_10/eval.log", "attempt_2/eval.log"] and last["text"].startswith("línea")
    assert ask("files", run="run", kind="logs", end=last["start"])["text"] + last["text"] == text
