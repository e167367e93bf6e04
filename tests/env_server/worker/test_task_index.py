import pytest

from env_server.worker import task_store
from env_server.worker.task_index import TaskIndex, UnknownTask
from evalstream import Taskset
from rig.servers import serve
from rig.tasksets import QUIZ


def reading(rows, passes):
    class Rows(Taskset):
        def tasks(self):
            passes.append(None)
            for row in rows:
                if isinstance(row, Exception):
                    raise row
                yield {"question": row}

        async def run(self, task, episode):
            return 1

    return TaskIndex(Rows())


def test_a_restarted_worker_reads_reworded_data_once_however_many_tasks_are_gone():
    first, *reworded, last = reading(["a", "b", "c", "d", "e"], []).choose(-1, None)
    index = reading(["a", "B", "C", "D", "e"], passes := [])
    assert index.find(first.key, first.digest) == {"question": "a"}
    for task in reworded:
        with pytest.raises(UnknownTask, match="its data changed"):
            index.find(task.key, task.digest)
    assert index.find(last.key, last.digest) == {"question": "e"}
    assert len(passes) == 1


def test_a_pass_that_broke_off_is_made_again():
    [task] = reading(["a"], []).choose(-1, None)
    index = reading(rows := [OSError("the share is away")], [])
    with pytest.raises(OSError, match="away"):
        index.find(task.key, task.digest)
    rows[0] = "a"
    assert index.find(task.key, task.digest) == {"question": "a"}


@pytest.mark.slow
def test_every_worker_of_a_standalone_server_reads_newer_data_for_a_later_run(ws):
    ws.taskset(QUIZ.replace('{"i": i}', '{"i": i, "text": pathlib.Path("data").read_text()}'))
    ws.write("data", "old")
    _, address = serve(ws, "own.py", "--serve.pool.num_workers", 2)
    for name in ("old", "new"):
        ws.write("data", name)
        ws.eval("own.py", "--serve.address", address, name=name)
        assert ws.source(name)["scored"] == 4


def test_tasks_beyond_the_memory_limit_come_back_from_a_file(monkeypatch):
    monkeypatch.setattr(task_store, "_MEMORY_BYTES", 0)
    rows = [f"q{number}" for number in range(100)] + ["q0", "q0"]
    planned = (index := reading(rows, passes := [])).choose(-1, None)
    assert [task.key.partition("~")[2] for task in planned[-3:]] == ["", "2", "3"]
    assert [index.find(task.key, task.digest)["question"] for task in reversed(planned)] == rows[::-1]
    assert len(passes) == 1
    written = index._known._file.tell()
    assert index.choose(-1, None) == planned and index._known._file.tell() == written > 0


class Shared:
    def __deepcopy__(self, memo):
        return self


@pytest.mark.parametrize(("task", "stays"), [({"a": 1}, False), ({"a": lambda: 1}, True), (Shared(), True)])
def test_only_what_can_be_copied_leaves_memory(monkeypatch, task, stays):
    monkeypatch.setattr(task_store, "_MEMORY_BYTES", 0)
    (store := task_store.TaskStore()).add("name", task, 1 << 20)
    assert store["name"] == task and (store["name"] is task) == stays
