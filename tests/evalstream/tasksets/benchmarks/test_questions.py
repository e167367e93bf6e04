"""The benchmarks that ask one question, on made-up rows in each publisher's layout."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from env_server.worker.task_index import TaskIndex
from evalstream import ConfigError
from evalstream.tasksets.benchmarks import base
from evalstream.tasksets.benchmarks.bbh import BBH
from evalstream.tasksets.benchmarks.competition_math import AIME24
from evalstream.tasksets.benchmarks.mgsm import MGSM
from evalstream.tasksets.benchmarks.multiple_choice import GPQA, MMLU, MMLUPro


@pytest.fixture
def write(tmp_path):
    def write(name, rows):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_text(rows if isinstance(rows, str) else "\n".join(map(json.dumps, rows)), encoding="utf-8")
        return path

    return write


def play(taskset, task, reply=None, seed=0):
    """The reward for this reply, or for the reference solution, and the texts that the model was shown."""

    async def say(content):
        chat.messages.append({"content": content})
        return await taskset.solve(task, episode) if reply is None else reply

    chat = SimpleNamespace(messages=[], say=say)
    episode = SimpleNamespace(chat=lambda: chat, seed=seed)
    score = asyncio.run(taskset.run(task, episode))
    return score.reward, [message["content"] for message in chat.messages]


def mmlu_row(question, subject, answer=2):
    return {"question": question, "subject": subject, "choices": ["w", "x", "y", "z"], "answer": answer}


def test_mmlu_subjects_take_turns_and_show_only_their_own_examples(write):
    rows = [mmlu_row("a1", "anatomy"), mmlu_row("a2", "anatomy"), mmlu_row("s1", "astronomy", 0)]
    solved = write("dev.jsonl", [mmlu_row("s0", "astronomy", 1), mmlu_row("a2", "anatomy")])
    taskset = MMLU(path=write("test.jsonl", rows), few_shot=1, few_shot_path=solved, instruction="Pick.")
    a1, s1, a2 = taskset.tasks()
    assert taskset.tags(a1) == ["subject=anatomy", "category=other"] and "category=stem" in taskset.tags(s1)
    choices = "\n\nA. w\nB. x\nC. y\nD. z\n\nPick."
    assert play(taskset, s1) == (1, [f"s0{choices}", "Answer: B", f"s1{choices}"])
    assert play(taskset, a2, "Answer: A") == (0, [f"a2{choices}"])
    assert [task["id"] for task in MMLU(path=taskset.path).tasks()] == [a1["id"], s1["id"], a2["id"]]
    with pytest.raises(ConfigError, match="the 1 examples of anatomy"):
        list(MMLU(path=taskset.path, few_shot=2, few_shot_path=solved).tasks())


def test_a_question_that_is_published_twice_counts_twice(write):
    taskset = MMLU(path=write("test.jsonl", [mmlu_row("q", "anatomy"), mmlu_row("q", "anatomy", 1)]))
    assert len({task.key for task in TaskIndex(taskset).choose(-1, None)}) == 2


def test_mmlu_pro_drops_padding_and_refuses_an_answer_that_is_no_choice(write):
    row = {"question_id": 7, "question": "q", "options": ["x", "y", "N/A"], "answer": "B", "category": "law"}
    solved = write("validation.jsonl", [row | {"question": "e", "cot_content": "A: Since y."}])
    taskset = MMLUPro(path=write("test.jsonl", [row]), few_shot=1, few_shot_path=solved, instruction="")
    assert play(taskset, *taskset.tasks()) == (1, ["e\n\nA. x\nB. y", "Since y.\nAnswer: B", "q\n\nA. x\nB. y"])
    with pytest.raises(ConfigError, match=r"line 1.*names none of the 2 choices"):
        list(MMLUPro(path=write("bad.jsonl", [row | {"answer": "C"}])).tasks())


def test_gpqa_draws_each_order_from_the_seed_and_the_question(write):
    header = "Question,Correct Answer,Incorrect Answer 1,Incorrect Answer 2,Incorrect Answer 3,High-level domain\n"
    path = write("gpqa_diamond.csv", header + "".join(f"q{n},right,x,y,z,Physics\n" for n in range(40)))
    taskset = GPQA(path=path)
    first, again, other = ([play(taskset, task, seed=seed) for task in taskset.tasks()] for seed in (0, 0, 1))
    assert first == again != other and all(reward for reward, _ in first)
    assert {prompt.partition(". right")[0][-1] for _, [prompt] in first} == set("ABCD")
    picked = [play(taskset, task, "Answer: A") for task in taskset.tasks()]
    assert all(reward == ("A. right" in prompt) for reward, [prompt] in picked)


def test_gpqa_asks_the_hub_for_a_pinned_commit_and_says_how_to_get_access(monkeypatch):
    def refuse(*arguments, subset, revision):
        assert (*arguments, subset, len(revision)) == ("Idavidrein/gpqa", "train", "gpqa_diamond", 40)
        raise ConfigError("401")

    monkeypatch.setattr(base, "read_hub", refuse)
    with pytest.raises(ConfigError, match=r"accept its terms at https://huggingface\.co/datasets/Idavidrein/gpqa"):
        GPQA().tasks()


def test_bbh_grades_each_kind_of_target(write, tmp_path):
    targets = {"Which?\nOptions:\n(A) cat\n(B) dog": "(B)", "Sum?": "-4", "Close it.": "] )"}
    examples = [{"input": question, "target": target} for question, target in targets.items()]
    write("bbh/snarks.json", json.dumps({"canary": "x", "examples": examples}))
    write("cot-prompts/snarks.txt", "canary\n-----\nTitle\n\nQ: One?\nA: Think.\nSo 1.\n\nQ: Two?\nA: So 2.")
    taskset = BBH(path=tmp_path, subsets=["snarks"], few_shot=1, instruction="")
    tasks = list(taskset.tasks())
    assert play(taskset, tasks[1]) == (1, ["One?", "Think.\nSo 1.", "Sum?"])
    for replies, reward in ((["Answer: dog", "So the answer is -4.", "Answer: ] )"], 1), (["(A)", "4", ") ]"], 0)):
        assert [play(taskset, *pair)[0] for pair in zip(tasks, replies, strict=True)] == [reward] * 3
    with pytest.raises(ConfigError, match=r"holds bbh/boolean_expressions\.json"):
        BBH(path=tmp_path).tasks()
    with pytest.raises(ConfigError, match="no subset 'snark'"):
        BBH(path=tmp_path, subsets=["snark"]).tasks()


def test_bbh_counts_a_task_in_three_sizes_once():
    rewards = [("logical_deduction_three_objects", 1), ("logical_deduction_five_objects", 0), *[("snarks", 1)] * 3]
    episodes = [SimpleNamespace(tags=[f"subset={name}"], reward=reward) for name, reward in rewards]
    assert BBH()._averages(episodes) == {"task_average": 0.75}


@pytest.mark.parametrize(
    ("language", "reply", "reward"),
    [("de", "2.125", 1), ("de", "2,125", 1), ("de", "2125,0", 1), ("de", "212,5", 0), ("en", "2.125", 0)],
)
def test_mgsm_reads_numbers_as_the_language_writes_them(write, tmp_path, language, reply, reward):
    write(f"mgsm_{language}.tsv", '"Wie" viele?\t2,125\r\n')
    write("exemplars.py", f'OTHER = 1\nMGSM_EXEMPLARS = {{"{language}": {{"1": {{"q": "Eins" "?", "a": "1"}}}}}}\n')
    taskset = MGSM(path=tmp_path, subsets=[language], few_shot=1, instruction="")
    assert play(taskset, *taskset.tasks(), f"Answer: {reply}") == (reward, ["Eins?", "1", '"Wie" viele?'])


def test_aime24_reads_its_publishers_columns(write):
    pytest.importorskip("math_verify")
    path = write("aime.jsonl", [{"ID": "2024-I-1", "Problem": "p", "Answer": 33}])
    assert list(AIME24(path=path).tasks()) == [{"problem": "p", "answer": "33", "tags": {}}]


def test_a_download_is_pinned_and_its_failure_names_the_way_round(monkeypatch):
    def fail(url, sha256):
        assert url.endswith("/452a21ad3dae5668c06ceeac21ff073e1e40f9be/mgsm/mgsm_sw.tsv") and len(sha256) == 64
        raise ConfigError("no network")

    monkeypatch.setattr(base, "download", fail)
    with pytest.raises(ConfigError, match=r"no network\n.*env\.taskset\.path"):
        MGSM(subsets=["sw"]).tasks()


def test_simpleqa_reports_its_three_grades_and_their_f_score(ws):
    def script(request):
        if "VERDICT-" not in request.last:
            return {"q0": "said-2", "q1": "said-2", "q2": "said-0", "q3": "said-1", "q4": ""}[request.last]
        code = request.last.rpartition("VERDICT-")[2][:12]
        return f"VERDICT-{code}: {request.last.partition('said-')[2][0]}"

    ws.model.script = script
    rows = "".join(f"\"{{'topic': 'Art', 'urls': []}}\",q{n},gold\n" for n in range(5))
    ws.write("qa.csv", f"metadata,problem,answer\n{rows}")
    ws.eval("simpleqa", "--env.taskset.path", "qa.csv", "--env.judge.model", "scripted")
    source = ws.source()
    assert source["reward"]["mean"] == pytest.approx(0.4) and list(source["tags"]) == ["topic=Art"]
    assert source["metrics"] == pytest.approx(
        {"correct": 0.4, "incorrect": 0.2, "not_attempted": 0.4, "correct_given_attempted": 2 / 3, "f_score": 0.5}
    )
