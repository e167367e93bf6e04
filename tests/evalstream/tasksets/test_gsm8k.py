import json

import pytest

from evalstream import ConfigError
from evalstream.tasksets.benchmarks.gsm8k import GSM8K


@pytest.fixture
def rows(tmp_path):
    solved = ({"question": f"{n}+{n}?", "answer": f"It is <<{n}+{n}={2 * n}>>{2 * n}.\n#### {2 * n}"} for n in (1, 2))
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, solved)))
    return tmp_path / "rows.jsonl"


def test_a_base_model_sees_worked_examples_but_never_its_own_task(ws, rows):
    async def answer(request):
        prompts.append((await request.json())["prompt"])
        return {"choices": [{"text": " Answer: 4\n", "finish_reason": "stop"}]}

    prompts, ws.model.routes["/v1/completions"] = [], answer
    options = {"path": rows, "few_shot_path": rows, "few_shot": 1, "instruction": "Add."}
    ws.eval("gsm8k", "--client.api", "completions", *(f"--env.taskset.{key}={value}" for key, value in options.items()))
    assert sorted(prompts) == [
        "User: 1+1?\n\nAdd.\n\nAssistant:",
        "User: 1+1?\n\nAdd.\n\nAssistant: It is 2.\nAnswer: 2\n\nUser: 2+2?\n\nAdd.\n\nAssistant:",
    ]
    assert ws.source()["reward"]["mean"] == 0.5


def test_without_examples_a_task_is_as_it_was_released(rows):
    assert next(GSM8K(path=rows).tasks()) == {"question": "1+1?", "answer": "2"}


@pytest.mark.parametrize(("count", "said"), [(3, "only 2 rows"), (0, "at least 1"), (-1, "at least 1")])
def test_a_number_of_examples_that_cannot_be_shown_is_refused(rows, count, said):
    with pytest.raises(ConfigError, match=said):
        next(GSM8K(path=rows, few_shot_path=rows, few_shot=count).tasks())
