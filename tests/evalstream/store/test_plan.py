import json

import msgspec
import pytest

from evalstream.errors import ConfigError
from evalstream.results.summary import summarize
from evalstream.results.tally import Tally
from evalstream.store import plan as plan_module
from evalstream.store.plan import Plan, PlannedTask, SourcePlan
from evalstream.store.stream import StreamReader
from evalstream.system import compact
from rig.streams import Stream

AWKWARD = ['"tasks":[]', ',{"key":', "a,{", "key"]


def test_a_plan_in_pieces_is_the_same_json_and_reads_back(tmp_path, monkeypatch):
    monkeypatch.setattr(plan_module, "_PIECE_TASKS", 2)
    monkeypatch.setattr(plan_module, "_PIECE_BYTES", 1)
    tasks = [PlannedTask(key, "d", tags=tuple(AWKWARD)) for key in [*AWKWARD, "last"]]
    plan = Plan(
        {name: SourcePlan(name, 1, (0.0, 1.0), {}, tasks[at:]) for at, name in enumerate([*AWKWARD, "tasks", "x"])}
    )
    plan.save(path := tmp_path / "plan.json")
    assert path.read_bytes() == msgspec.json.encode(plan) + b"\n"
    assert Plan.load(path) == plan
    path.write_text(text := json.dumps(json.loads(path.read_text()), indent=1))
    assert Plan.load(path) == plan
    path.write_text(text.replace('"digest"', '"other"'))
    with pytest.raises(ConfigError, match="cannot read"):
        Plan.load(path)


def test_a_packed_plan_and_tally_give_the_same_summary(tmp_path, monkeypatch):
    stream = Stream(tmp_path, tasks=9, rollouts=2)
    for task in range(8):
        for rollout in (0, 1, 0):
            stream.land(task, rollout, reward=(task + rollout) % 3 / 2, answer=str(task % 2))

    def summary():
        tally = Tally(Plan.load(stream.folder.plan))
        for offset, record in StreamReader(stream.folder.traces).read():
            tally.feed(offset, record)
        return summarize(tally)

    unpacked = summary()
    monkeypatch.setattr(compact, "UNPACKED", 3)
    assert summary() == unpacked and unpacked["sources"]["quiz"]["scored"] == 16
