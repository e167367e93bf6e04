from hypothesis import given
from hypothesis import strategies as st

from evalstream import ConfigError
from evalstream.data import Row
from evalstream.tasksets.dataset import Dataset
from evalstream.tasksets.dataset.tasks import build_plain_task, build_task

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

    general = lambda: build_task(options, row, None)  # noqa: E731
    assert outcome(lambda: build_plain_task(options, row) or general()) == outcome(general)
