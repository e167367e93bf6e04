import gc
import shutil
import time

import pytest
from msgspec import Raw

from evalstream.errors import ConfigError
from evalstream.results.index import RunIndex
from evalstream.store import records
from evalstream.store.plan import Plan
from evalstream.system.json_values import dumps
from rig.streams import Stream

T0 = ("quiz", None, "t0", 0)


def scored(index):
    return index.tally.source_tallies["quiz", None].scored


def test_a_refresh_reads_only_what_is_new_and_leaves_a_half_written_line(tmp_path):
    stream = Stream(tmp_path)
    stream.play(0)
    index = RunIndex(stream.folder)
    old = stream.folder.traces.read_bytes()
    stream.folder.traces.write_bytes(old[:100] + b"#" * (len(old) - 101) + b"\n")  # damage that a re-read would see
    stream.play(1)
    whole = stream.folder.traces.read_bytes()
    stream.folder.traces.write_bytes(whole[:-20])
    assert index.refresh() and scored(index) == 1
    assert not index.refresh()
    stream.add(whole[-20:])
    assert index.refresh() and scored(index) == 2
    assert index.reader.damaged == []


def test_reading_in_slices_comes_to_the_same(tmp_path):
    stream = Stream(tmp_path, tasks=20)
    for task in range(20):
        stream.play(task)
    index, slices = RunIndex(stream.folder, limit=1000), 1
    while index.behind:
        index.refresh(1000)
        slices += 1
    assert slices > 5 and scored(index) == 20
    assert index.offsets == RunIndex(stream.folder).offsets
    assert gc.isenabled()


def test_a_stream_that_was_replaced_by_a_longer_one_is_read_from_the_top(tmp_path):
    old, new = Stream(tmp_path / "old"), Stream(tmp_path / "new")
    old.play(0)
    index = RunIndex(old.folder)
    new.play(1, reward=0.0)
    new.play(2, reward=0.0)
    shutil.copyfile(new.folder.traces, old.folder.traces)  # the same inode, and the same plan
    index.refresh()
    assert (scored(index), index.tally.source_tallies["quiz", None].reward_sum, index.reader.damaged) == (2, 0, [])


def test_a_new_plan_counts_even_if_it_was_missing_for_a_while(tmp_path):
    stream = Stream(tmp_path, tasks=2)
    stream.play(0)
    index, plan = RunIndex(stream.folder), Plan.load(stream.folder.plan)
    assert index.status == "interrupted"
    stream.folder.plan.unlink()
    for _ in range(2):
        with pytest.raises(ConfigError, match=r"plan\.json"):
            index.refresh()
    plan.sources["quiz"].tasks = [task for at, task in enumerate(plan.sources["quiz"].tasks) if at != 1]
    plan.save(stream.folder.plan)
    assert index.refresh() and index.status == "complete"


def test_only_a_live_run_has_episodes_in_flight_and_warm_ups_are_not_among_them(tmp_path):
    stream = Stream(tmp_path)
    stream.start(0, rollout=-1)
    stream.start(0)
    stream.add(records.Phase(*stream.of(0), "scoring"))
    stream.play(1)
    index = RunIndex(stream.folder)
    assert index.playing() == {}
    with stream.running():
        assert (index.status, index.playing()) == ("running", {T0: "scoring"})
        stream.add(records.Attempt(time.time(), 1, 2, {}))
        index.refresh()
        assert index.playing() == {}


def test_a_cancelled_epoch_has_no_episodes_in_flight(tmp_path):
    stream = Stream(tmp_path, online=True)
    for step in (1, 2):
        stream.epoch(step, "started")
        stream.start(0)
    stream.epoch(1, "cancelled")
    with stream.running():
        assert list(RunIndex(stream.folder).playing()) == [("quiz", 2, "t0", 0)]


def test_a_pending_call_becomes_its_turn_and_prompts_are_rebuilt(tmp_path):
    stream = Stream(tmp_path)
    stream.start(0)
    first = stream.turn(0, prompt="one", reply="1")
    stream.add(records.Result(*stream.of(0), f"tool:{first}:0", Raw(dumps({"ok": False, "content": "no"}))))
    stream.pending(0, "late", "two", first, keep=2)
    index = RunIndex(stream.folder)
    done, waiting = index.transcript(T0).calls
    assert done.results == {0: {"ok": False, "content": "no"}} and waiting.reply is None
    stream.turn(0, prompt="two", reply="2", parent=first, keep=2, id="late")
    stream.turn(0, prompt="summary", parent="late", keep=1)
    index.refresh()
    prompts = [[message["content"] for message in call.prompt()] for call in index.transcript(T0).calls]
    assert prompts == [["one"], ["one", "1", "two"], ["one", "summary"]]


def test_an_error_keeps_its_request_and_a_retry_drops_both(tmp_path):
    stream = Stream(tmp_path)
    stream.start(0)
    stream.pending(0, "lost", "anyone there?")
    stream.land(0, reward=None)
    index = RunIndex(stream.folder)
    transcript = index.transcript(T0)
    assert (transcript.calls, [call.id for call in transcript.unanswered]) == ([], ["lost"])
    stream.start(0)
    index.refresh()
    transcript = index.transcript(T0)
    assert (transcript.outcome, transcript.calls, transcript.unanswered) == (None, [], [])


def test_a_tally_skips_a_kind_of_record_that_it_does_not_handle(tmp_path):
    class Note(records.Record, tag="note"):
        step: int

    stream = Stream(tmp_path)
    stream.play(0)
    index = RunIndex(stream.folder)
    index.tally.feed(0, Note(at=1.0, step=3))
    assert (index.tally.epochs, scored(index)) == ({}, 1)
