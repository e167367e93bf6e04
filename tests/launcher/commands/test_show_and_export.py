"""`open_run`, `show` and `export`."""

import asyncio
import csv
import json
import shutil
import threading

import msgspec
import pytest
from msgspec import Raw

from evalstream import ConfigError, open_run
from evalstream.store import records
from launcher.commands import export, show
from rig.model import ScriptedModel, completion, failure, tool_call
from rig.streams import Stream
from rig.tasksets import DIALOGUE
from rig.workspace import Workspace, wait_until
from rig.written_runs import write_run

NASTY = '=HYPERLINK("x");@a\x1b[2J\u2028\x00\nreward 1, passed'
TASKSET = """
def add(a: int, b: int) -> int:
    "Add two numbers."
    return a + b

class Mixed(Taskset):
    seats = {"agent": "policy", "judge": "judge"}

    def tasks(self):
        return ({"name": name} for name in ("tools", "nasty", "long", "broken", "fork"))

    def key(self, task):
        return task["name"]

    def tags(self, task):
        return {"short": len(task["name"]) == 4}

    async def run(self, task, episode):
        name = task["name"]
        if name == "fork":
            start = [{"role": "user", "content": "fork"}]
            start.append((await episode.complete(start)).as_message())
            for way in ("left", "right"):
                await episode.complete([*start, {"role": "user", "content": way}])
            return -0.5
        reply = await episode.chat(system="Be brief.", tools=[add] if name == "tools" else ()).say(name)
        judge = episode.chat("judge")
        while await judge.say(f"grade {name}") == "eh":
            judge.reject()
        return Score(reply == "5", answer=reply, metrics={"=size": len(reply)}, info={"name": name})
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    verdicts = iter(["eh"])

    def script(request):
        if request.first.startswith("grade"):
            return next(verdicts, "fine") if request.first == "grade tools" else "fine"
        if request.first == "tools":
            first = tool_call("add", '{"a": 2, "b": 3}', reasoning="I should add.")
            return f"<think>Easy.</think>{request.last}" if request.turn else first
        replies = {"nasty": NASTY, "long": completion("and so", "length"), "broken": failure(400, "no good")}
        return replies.get(request.first, "ok")

    model = ScriptedModel(script)
    ws = Workspace(tmp_path_factory.mktemp("reading"), model)
    try:
        ws.eval(ws.taskset(TASKSET), "--env.judge.model", "scripted", status=1)
    finally:
        ws.close()
        model.close()
    return str(ws.folder())


def test_open_run_gives_the_summary_and_whole_episodes(run):
    opened = open_run(run)
    assert opened.summary == json.loads((opened.path / "summary.json").read_text())
    assert (opened.status, opened.sources, opened.config["model"]) == ("incomplete", ["own"], "scripted")
    assert [(e.task, e.status, e.reward) for e in opened.episodes()] == [
        ("tools", "scored", 1),
        ("nasty", "scored", 0),
        ("long", "scored", 0),
        ("broken", "error", None),
        ("fork", "scored", -0.5),
    ]
    tools = opened.episode("too")
    assert [message["role"] for message in tools.messages] == ["system", "user", "assistant", "tool", "assistant"]
    assert tools.messages[-1] == {"role": "assistant", "content": "5", "reasoning_content": "Easy."}
    assert [message["content"] for message in tools.conversations[1]["messages"]] == ["grade tools", "fine"]
    assert [call["rejected"] for call in tools.calls] == [False, False, True, False]
    assert (tools.turns, tools.info, tools.tags) == (2, {"name": "tools"}, ["short=False"])
    forks = [[m["content"] for m in talk["messages"]] for talk in opened.episode("own/fork/0").conversations]
    assert forks == [["fork", "ok", "left", "ok"], ["fork", "ok", "right", "ok"]]
    with pytest.raises(ConfigError, match="has no episode 'zz'"):
        opened.episode("zz")


def test_show_prints_the_summary_a_list_and_transcripts_with_text_kept_inert(run, capsys):
    def shown(*flags):
        assert show.main([run, *flags]) == 0
        return capsys.readouterr()

    summary = shown()
    assert "run: scripted, incomplete" in summary.out and "4/5" in summary.out and "--resume" in summary.err
    assert json.loads(shown("--json").out) == open_run(run).summary
    listed = shown("--failed", "--tag", "short=True").out
    assert [line.split()[0] for line in listed.splitlines()] == ["episode", "own/long/0", "own/fork/0"]
    story = shown("tools").out
    order = ["Be brief.", "I should add.", "calls add", "tool\n    5", "== judge ==", "rejected", "reward 1, passed"]
    assert sorted(order, key=story.index) == order
    nasty = shown("nasty").out + shown("--episodes").out
    assert "\\x1b[2J" in nasty and "\x1b" not in nasty and "\x00" not in nasty and "\nreward 1" not in nasty
    assert "error: ProviderError" in shown("broken/0").out
    assert json.loads(shown("nasty", "--json").out)["answer"] == NASTY


def test_show_lists_an_online_run_by_step_and_skips_a_damaged_line(tmp_path, capsys):
    online = write_run(tmp_path, steps={10: {"quiz": [1, 1]}, 0: {"quiz": [0, 1]}})
    stream = tmp_path / "traces.jsonl"
    stream.write_bytes(b"\xef\xbb\xbf" + stream.read_bytes().replace(b"\n", b"\r\n") + b'{"kind":\n{"kind":"epis')
    show.main([online])
    out, err = capsys.readouterr()
    assert [line.split()[:3] for line in out.splitlines()[3:5]] == [["quiz", "0", "0.500"], ["quiz", "10", "1.000"]]
    assert "damaged line 9" in err
    assert open_run(online).episode("t0@0").reward == 0
    with pytest.raises(ConfigError, match="fits 2 episodes: quiz/t0/0@0, quiz/t0/0@10"):
        show.main([online, "t0"])


def test_a_transcript_tells_what_stands_and_what_never_came(tmp_path, capsys):
    stream = Stream(tmp_path)
    stream.play(0, digest="before the task was corrected")
    stream.pending(1, "killed")
    call = {"id": "c", "function": {"name": "add", "arguments": "{}"}}
    turn = stream.turn(2, reply={"role": "assistant", "tool_calls": [call]})
    stream.add(records.Result(*stream.of(2), f"tool:{turn}:0", Raw(b'{"ok":true,"content":"the sum"}')))
    stream.land(2, turns=[turn], stop="max_turns")
    stream.play(3, reply={"role": "assistant", "content": None, "refusal": "I will not"})
    for task, told in enumerate(["has not finished", "no reply came", "tool\n    the sum", "I will not"]):
        show.main([str(tmp_path), f"t{task}"])
        out = capsys.readouterr().out
        assert told in out and ("reward 1" in out) == (task > 1)


def test_a_conversation_that_lost_its_start_is_no_training_data(tmp_path, capsys):
    stream = Stream(tmp_path / "run")
    stream.play(0)
    stream.add(b"the first turn of t1\n")
    stream.land(1, turns=["lost", stream.turn(1, prompt="go on", parent="lost", keep=2)])
    stream.land(2)
    [row] = exported(str(stream.folder.path), tmp_path / "chat.jsonl", "--format", "chat")
    assert row["messages"][0]["content"] == "question 0"
    show.main([str(stream.folder.path), "t1"])
    out, err = capsys.readouterr()
    assert "1 episode with a damaged record" in err and "1 episode without a reply" in err and "is damaged" in out


def test_show_follows_a_live_run_and_a_live_episode_to_their_ends(ws, model):
    released = threading.Event()

    async def script(request):
        while request.turn == 1 and not released.is_set():
            await asyncio.sleep(0.02)
        return f"reply {request.turn}"

    model.script = script
    running = ws.start(ws.taskset(DIALOGUE), "-n", 1)
    wait_until(lambda: len(model.requests) == 2)
    live = open_run(ws.folder())
    assert live.status == "running" and [e.status for e in live.episodes(unfinished=True)] == ["unfinished"]
    episode, whole = ws.spawn("show", "run", "t0", "--follow"), ws.spawn("show", "run", "-f")
    wait_until(lambda: "waiting for the reply" in episode.out and "0/1 done" in whole.err)
    assert "reply 0" in episode.out and "reply 1" not in episode.out
    released.set()
    running.wait(0)
    story = episode.wait(0).out
    assert [story.count(text) for text in ("0/0/1", "reply 1", "reply 3", "reward 0")] == [1, 1, 1, 1]
    assert "complete" in whole.wait(0).out
    assert live.refresh() and live.summary["status"] == "complete"


def exported(run, path, *flags):
    assert export.main([run, "-o", str(path), *flags]) == 0
    return [json.loads(line) for line in path.read_text().splitlines()] if path.suffix == ".jsonl" else None


def test_jsonl_holds_whole_episodes_and_the_filters_choose_among_them(run, tmp_path):
    path = tmp_path / "new" / "out.jsonl"
    assert exported(run, path) == [episode.to_dict() for episode in open_run(run).episodes()]
    for flags, tasks in (
        (["--passed"], ["tools"]),
        (["--status", "error"], ["broken"]),
        (["--max-reward", "-0.1"], ["fork"]),
        (["--min-reward", "0", "--limit", "2"], ["tools", "nasty"]),
        (["--stop", "length", "--source", "own"], ["long"]),
        (["--stop", "done"], ["tools", "nasty", "fork"]),
        (["--unparsed"], []),
    ):
        assert [row["task"] for row in exported(run, path, *flags)] == tasks


def test_no_csv_cell_acts_as_a_formula_and_numbers_stay_numbers(run, tmp_path):
    exported(run, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as file:
        rows = {row["task"]: row for row in csv.DictReader(file)}
    assert rows["nasty"]["reply"] == rows["nasty"]["answer"] == "'" + NASTY.replace("\0", "\ufffd")
    assert (rows["fork"]["reward"], rows["broken"]["reward"], rows["tools"]["metrics.=size"]) == ("-0.5", "", "1.0")
    assert json.loads(rows["nasty"]["conversations"])[0]["messages"][-1]["content"] == NASTY
    cells = [cell for row in rows.values() for cell in (*row, *row.values())]
    assert [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))] == ["-0.5"]


def test_parquet_has_typed_columns_even_without_rows(run, tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    exported(run, tmp_path / "all.parquet")
    exported(run, tmp_path / "none.parquet", "--unparsed")
    table = parquet.read_table(tmp_path / "all.parquet")
    assert table["reward"].to_pylist() == [1, 0, 0, None, -0.5] and table["reply"][1].as_py() == NASTY
    assert parquet.read_table(tmp_path / "none.parquet").schema == table.schema


def test_chat_format_is_the_policys_finished_conversations(run, tmp_path, capsys):
    path = tmp_path / "chat.jsonl"
    rows = exported(run, path, "--format", "chat")
    assert [row["messages"][-1]["content"] for row in rows] == ["5", NASTY, "ok", "ok"]
    assert "1 episode cut short" in (err := capsys.readouterr().err) and "1 episode with an error" in err
    call = {"id": "call_1", "type": "function", "function": {"name": "add", "arguments": '{"a": 2, "b": 3}'}}
    assert rows[0]["messages"][2:4] == [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "5", "tool_call_id": "call_1"},
    ]
    assert rows[0]["tools"][0]["function"]["name"] == "add" and list(rows[1]) == ["messages"]
    [row] = exported(run, path, "--format", "chat", "--passed", "--reasoning")
    assert [m["reasoning_content"] for m in row["messages"] if m["role"] == "assistant"] == ["I should add.", "Easy."]
    [row] = exported(run, path, "--format", "chat", "--passed", "--seat", "judge")
    assert [message["content"] for message in row["messages"]] == ["grade tools", "fine"]


def test_a_refused_export_overwrites_nothing(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    stream, kept = (copy / "traces.jsonl").read_bytes(), tmp_path / "kept.jsonl"
    kept.write_text("mine")
    (tmp_path / "link.jsonl").symlink_to(copy / "traces.jsonl")
    for flags, cause in (
        (["-o", copy / "traces.jsonl"], "a run's own files"),
        (["-o", tmp_path / "link.jsonl"], "a run's own files"),
        (["-o", kept, "--source", "owm"], "did you mean 'own'"),
        (["-o", kept, "--source", "other", "--source", "own"], "only once"),
        (["-o", kept, "--passed", "--failed"], "not allowed with"),
        (["-o", kept, "--limit", "9" * 30], "should be a whole number"),
        (["-o", kept, "--tag", "short"], "has no tag"),
        (["-o", kept, "--format", "chat", "--seat", "jury"], "has no seat"),
        (["-o", tmp_path / "out.xlsx"], "which format"),
        (["-o", kept / "out.csv"], "cannot write"),
    ):
        with pytest.raises(ConfigError, match=cause):
            export.main([str(copy), *map(str, flags)])
    assert (copy / "traces.jsonl").read_bytes() == stream and kept.read_text() == "mine"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["copy", "kept.jsonl", "link.jsonl"]


def test_show_lists_an_allowed_change_once(tmp_path, capsys):
    write_run(tmp_path, {"quiz": [1, 0]})
    change = "quiz: seed was 0, and is now 1"
    with (tmp_path / "traces.jsonl").open("ab") as stream:
        stream.write(msgspec.json.encode(records.Attempt(3.0, 1, 2, {}, [change])) + b"\n")
    assert show.main([str(tmp_path)]) == 0
    assert capsys.readouterr().out.count(change) == 1
