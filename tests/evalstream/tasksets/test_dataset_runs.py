import base64
import json

import pytest

from env_server.worker.task_index import TaskIndex
from evalstream import ConfigError, graders
from evalstream.tasksets.dataset import Dataset

PNG = b"\x89PNG\r\n\x1a\n"


def flags(**options):
    return ["dataset", *(f"--env.taskset.{name}={value}" for name, value in options.items())]


@pytest.mark.slow
def test_a_right_answer_that_comes_first_is_warned_of_and_shuffled(ws):
    ws.write("a.csv", "question,right,b,c,d\n" + "".join(f"Q{n},w,x,y,z\n" for n in range(40)))
    ws.model.script = lambda request: "Answer: A"
    options = flags(path="a.csv", choices_field='["right","b","c","d"]', answer_field="right")
    assert "every gold answer is A" in ws.eval(*options, "-n", "3", name="plain").err
    ws.eval(*options, "--env.taskset.shuffle_choices=true")
    firsts = sum("A. w" in request.last for request in ws.model.requests[3:])
    assert 0 < firsts < 20 and ws.source()["reward"]["mean"] == pytest.approx(firsts / 40)


@pytest.mark.slow
def test_a_run_that_began_with_doubled_letters_keeps_them(ws):
    ws.write("a.jsonl", "\n".join(json.dumps({"question": q, "c": ["(A)x", "(B)y"], "answer": "B"}) for q in "pq"))
    ws.model.script = lambda request: "Answer: B"
    code = "from evalstream.tasksets import dataset\nclass Own(dataset.Dataset):\n    version = 1\n"
    options = flags(path="a.jsonl", choices_field="c")[1:]
    ws.write("own.py", code + "    _choices_as_written = True\n")
    ws.eval("own.py", *options, "-n", "1")
    ws.write("own.py", code)
    assert "keeps the prompts" in ws.eval("own.py", *options, "-n", "2", "--resume").err
    assert ["A. (A)x" in request.last for request in ws.model.requests] == [True, True]


def test_any_worker_finds_a_task_from_before_the_correction(tmp_path):
    (path := tmp_path / "a.jsonl").write_text(json.dumps({"question": "q", "c": ["(A)x", "(B)y"], "answer": "B"}))
    index = TaskIndex(Dataset(path=path, choices_field="c"))
    now, earlier = index.choose(-1, None), index.choose_earlier(-1, None, None)
    assert now != earlier
    found = TaskIndex(Dataset(path=path, choices_field="c")).find(earlier[0].key, earlier[0].digest)
    assert found["choices"] == ["(A)x", "(B)y"]


def test_a_chain_keeps_only_its_successes_with_their_images(ws):
    (ws.path / "dot.png").write_bytes(PNG)
    ws.write("a.csv", "question,answer,chain,image\none,yes,1,dot.png\ntwo,no,1,\nthree,yes,1,\n")
    ws.model.script = lambda request: "yes"
    ws.eval(*flags(path="a.csv", chain_field="chain", chain_keep="passed", image_field="image"))
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + base64.b64encode(PNG).decode()}}
    seen = [message["content"] for message in ws.model.requests[-1].messages]
    assert seen == [[image, {"type": "text", "text": "one"}], "yes", "three"]


def test_images_tell_tasks_apart_and_a_bad_one_is_refused(tmp_path):
    arrow, parquet = (pytest.importorskip(name, reason="needs `parquet`") for name in ("pyarrow", "pyarrow.parquet"))
    images = [{"bytes": PNG, "path": None}, {"bytes": None, "path": "http://127.0.0.1/a.png"}]
    table = arrow.Table.from_pylist([{"question": "q", "answer": "x", "image": image} for image in images])
    parquet.write_table(table, tmp_path / "a.parquet")
    first, second = Dataset(path=tmp_path / "a.parquet", image_field="image").tasks()
    assert first.key != second.key and first["images"][0].startswith("data:image/png;")
    assert second["images"] == [images[1]["path"]]
    for name, cause in (("gone.png", "cannot read the image"), ("a.csv", "must give a PNG")):
        (tmp_path / "a.csv").write_text(f"question,answer,image\nq,x,{name}\n")
        with pytest.raises(ConfigError, match=f"line 2: .*{cause}"):
            list(Dataset(path=tmp_path / "a.csv", image_field="image").tasks())


def test_examples_share_the_rows_value(tmp_path, caplog):
    (path := tmp_path / "a.csv").write_text("question,answer,topic\na1,1,a\nb1,1,b\nb2,1,b\na2,1,a\nc1,1,c\n")
    tasks = Dataset(path=path, few_shot=1, few_shot_by="topic").tasks()
    shown = [(task["examples"][0]["content"], task["messages"][0]["content"]) for task in tasks]
    assert shown == [("b1", "b2"), ("a1", "a2")] and "topic is 'c'" in caplog.text
    with pytest.raises(ConfigError, match="line 6: only 1 examples have the topic 'c'"):
        list(Dataset(path=path, few_shot=2, few_shot_by="topic", few_shot_path=path).tasks())


def test_f1_is_the_overlap_with_the_best_gold_answer():
    assert graders.f1("Let me see.\nAnswer: the Eiffel Tower, Paris", ["Rome", "Eiffel tower"]).reward == 0.8
    assert graders.f1("The Tower.", "tower").metrics == {"exact_match": 1}
    assert graders.f1("Rome", "Paris").reward == 0 and graders.f1("", "Paris").unparsed
