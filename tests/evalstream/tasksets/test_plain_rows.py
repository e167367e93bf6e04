import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from env_server.worker import task_store
from env_server.worker.task_index import TaskIndex
from evalstream import ConfigError
from evalstream.data import Row
from evalstream.system.json_values import canonical, dumps
from evalstream.tasksets.dataset import Dataset
from evalstream.tasksets.dataset.tasks import build_task, outline_tasks, task_from_outline

CELLS = st.text(max_size=8) | st.text('019 .B"\x7f²', max_size=3) | st.integers() | st.none() | st.lists(st.text())


@given(st.dictionaries(st.sampled_from(["question", "answer", "Answer", "other"]), CELLS, min_size=2))
def test_the_quick_way_to_a_task_gives_what_the_general_one_does(fields):
    options, row = Dataset(), Row("line 1", fields)

    def outcome(build):
        try:
            task = build()
        except ConfigError as error:
            return str(error)
        return list(task.items()), vars(task)

    quick = outcome(lambda: task_from_outline(*next(outline_tasks(options, [row]))))
    assert quick == outcome(lambda: build_task(options, row, None))
    if not isinstance(quick, str):
        assert next(outline_tasks(options, [row]))[2] == canonical(build_task(options, row, None))


class General(Dataset):
    """A subclass gets no outlines."""


@pytest.mark.parametrize("count", [-1, 40])
def test_outlined_tasks_are_planned_and_found_as_any_others_are(tmp_path, monkeypatch, count):
    monkeypatch.setattr(task_store, "_MEMORY_BYTES", 40_000)
    rows = [{"question": f"é {number % 90}", "answer": [str(number), "yes", 1.5][number % 3]} for number in range(100)]
    (path := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    quick, general = (TaskIndex(kind(path=path)) for kind in (Dataset, General))
    planned = quick.choose(count, None)
    assert planned == general.choose(count, None)
    assert len(planned) == (100 if count < 0 else count)
    path.unlink()
    for task in planned:
        ours, theirs = (index.find(task.key, task.digest) for index in (quick, general))
        assert (dumps(ours), vars(ours)) == (dumps(theirs), vars(theirs))
