import re

import pytest

from evalstream import ConfigError
from evalstream.tasksets.synthetic.arithmetic import Arithmetic
from evalstream.tasksets.synthetic.lifelong import Lifelong
from evalstream.tasksets.synthetic.reverse_text import ReverseText


def questions(taskset):
    return [task["question"] for task in taskset.tasks()]


@pytest.mark.parametrize("kind", [Arithmetic, ReverseText])
def test_a_seed_fixes_the_tasks_and_the_splits_never_meet(kind):
    test = questions(kind(size=300))
    assert len(set(test)) == 300 and questions(kind(size=20)) == test[:20] != questions(kind(size=20, seed=1))
    train = questions(kind(size=300, seed=5, split="train"))
    assert not set(test) & set(train)


def test_a_sum_and_its_mirror_image_are_in_the_same_split():
    mirrored = {re.sub(r"(\d+) (.) (\d+)", r"\3 \2 \1", one) for one in questions(Arithmetic(size=400))}
    assert not mirrored & set(questions(Arithmetic(size=400, split="train")))


@pytest.mark.parametrize(
    ("taskset", "said"),
    [
        (Arithmetic(max_operand=2), "different tasks"),
        (ReverseText(min_length=6), "at least min_length"),
        (Lifelong(length=50), "at least length"),
    ],
)
def test_options_that_cannot_be_met_are_refused(taskset, said):
    with pytest.raises(ConfigError, match=said):
        list(taskset.tasks())


def solve(question):
    a, sign, b = re.search(r"(\d+) (.) (\d+)", question).groups()
    return {"+": int(a) + int(b), "-": int(a) - int(b), "*": int(a) * int(b)}[sign]


def test_right_answers_score_and_wrong_or_copied_ones_do_not(ws, model):
    def script(request):
        if letters := request.last.partition("order: ")[2]:
            return letters[::-1].replace(" ,", ", ") if letters.count(",") < 3 else letters
        return f"It is {solve(request.last) + ('*' in request.last)}."

    model.script = script
    sources = '[[source]]\nenv.taskset.id = "arithmetic"\n[[source]]\nenv.taskset.id = "reverse-text"\n'
    ws.eval("@", ws.write("eval.toml", sources), "-n", 30)
    means = {
        tag: group["reward"]["mean"] for one in ws.summary()["sources"].values() for tag, group in one["tags"].items()
    }
    right, wrong = (
        ["operation=add", "operation=subtract", "length=2", "length=3"],
        ["operation=multiply", "length=4", "length=5"],
    )
    assert means == dict.fromkeys(right, 1) | dict.fromkeys(wrong, 0)


@pytest.mark.slow
def test_a_lifelong_task_sees_the_last_three_successes_of_its_own_chain_unnested(ws, model):
    model.script = lambda request: f"I get {solve(request.last) + (len(model.requests) in (1, 4, 9, 10))}"
    ws.eval("lifelong", "-n", 2, "-c", 1)
    assert len(model.requests) == 16
    successes = {"+": [], "*": []}  # the two chains' skills
    for request in model.requests:
        earlier = successes["+" if "+" in request.last else "*"]
        assert [message["content"] for message in request.messages[:-1]] == earlier[-6:]
        if request.number + 1 not in (1, 4, 9, 10):
            earlier += [request.last, f"I get {solve(request.last)}"]
    assert ws.source()["reward"]["mean"] == 0.75
    assert set(ws.source()["metrics"]) == {"with_examples", "without_examples"}
