"""The bridge on a user's own YAML, in this process. lm-eval's own catalogue is left out, as it is slow to index."""

import asyncio
import json
import os
from importlib.util import find_spec
from types import SimpleNamespace

import pytest

from evalstream import ConfigError, EpisodeError, LimitReached
from evalstream.adapters.lm_eval import LMEval, catalogue
from evalstream.likelihood import Likelihood
from evalstream.messages import Reply

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("lm_eval"), reason="needs the extra lm-eval")]

CODE = """
import datasets

def rows(**_):
    made = [{"q": f"{n}+{n}?", "a": str(2 * n), "options": [str(2 * n), "plenty of them"]} for n in range(4)]
    return {"test": datasets.Dataset.from_list(made[:2]), "train": datasets.Dataset.from_list(made[2:])}

def silent(doc, results):
    return {}
"""
SUMS = """
custom_dataset: !function code.rows
test_split: test
fewshot_split: train
fewshot_config: {sampler: first_n}
doc_to_text: "Q: {{q}}\\nA:"
doc_to_target: a
metric_list: [{metric: exact_match}]
"""
CHOICES = """
output_type: multiple_choice
doc_to_choice: options
doc_to_target: 0
metric_list: [{metric: acc}, {metric: acc_norm}]
"""


@pytest.fixture
def make(tmp_path, monkeypatch):
    """Builds the taskset from `sums.yaml` with these further lines, and any other files."""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("evalstream.adapters.lm_eval.library.read_catalogue", dict)
    (tmp_path / "code.py").write_text(CODE)
    (tmp_path / "base").write_text(SUMS)

    def build(lines="", files=None, task="sums", **options):
        for name, text in {"sums": f"include: base\ntask: sums\n{lines}", **(files or {})}.items():
            (tmp_path / f"{name}.yaml").write_text(text)
        return LMEval(task=task, include_path=tmp_path, **options)

    return build


class Scripted:
    """Stands in for an episode. A long continuation is less likely as a whole, but likelier by the character."""

    def __init__(self, *replies):
        self.replies, self.asked = list(replies), []

    async def complete(self, messages, sampling):
        self.asked.append((messages, sampling))
        if isinstance(reply := self.replies.pop(0), Exception):
            raise reply
        return Reply({"content": reply})

    async def likelihood(self, context, continuations):
        self.asked.append((context, continuations))
        return [Likelihood(-(len(text) ** 0.5), False, 1) for text in continuations]

    def phase(self, name):
        pass


def play(taskset, episode, index=0):
    return asyncio.run(taskset.run(list(taskset.tasks())[index], episode))


def figures(taskset, scores):
    """The corpus metrics, from scores that have been through JSON as recorded ones have."""
    episodes = [
        SimpleNamespace(id="one", data=task, info=json.loads(json.dumps(s.info)), metrics=s.metrics, reason=s.reason)
        for task, s in zip(taskset.tasks(), scores, strict=True)
    ]
    return taskset.figures(episodes)


def test_a_reply_is_cut_at_stops_that_were_not_sent_and_its_reasoning_is_left_out(make):
    taskset = make("generation_kwargs: {until: [v, w, x, y, z], max_new_tokens: 9, do_sample: false, temperature: 1}")
    score = play(taskset, episode := Scripted("<think>lazy</think>2z and more"), 1)
    sampling = {"temperature": 0, "max_completion_tokens": 9, "stop": list("vwxy")}
    assert episode.asked == [([{"role": "prompt", "content": "Q: 1+1?\nA:"}], sampling)]
    assert (score.reward, score.answer, score.gold, score.reason) == (1, "2", "2", "lm-eval's exact_match,none is 1")


def test_repeats_are_voted_on_and_the_metric_option_chooses_the_filter(make):
    lines = """
repeats: 3
filter_list:
  - {name: first, filter: [{function: regex, regex_pattern: '(\\d+)'}, {function: take_first}]}
  - {name: top, filter: [{function: regex, regex_pattern: '(\\d+)'}, {function: majority_vote}, {function: take_first}]}
"""
    first = play(make(lines), Scripted("no idea", "0", "it is 0"))
    assert (first.reward, first.unparsed, first.answer) == (0, True, None)
    assert first.metrics == {"exact_match,first": 0, "exact_match,top": 1}
    assert play(make(lines, metric="exact_match,top"), Scripted("no idea", "0", "it is 0")).reward == 1
    with pytest.raises(ConfigError, match="did you mean 'exact_match,first'"):
        make(lines, metric="exact_match,frist")


@pytest.mark.parametrize(("metric", "reward", "answer"), [(None, 1, "0"), ("acc_norm", 0, "plenty of them")])
def test_the_answer_is_the_choice_that_the_metric_takes(make, metric, reward, answer):
    score = play(make(CHOICES, metric=metric), episode := Scripted())
    assert episode.asked == [("Q: 0+0?\nA:", [" 0", " plenty of them"])]
    assert (score.reward, score.answer, score.gold) == (reward, answer, "0")


def test_examples_become_turns_under_a_chat_template_and_the_example_stays_the_same(make):
    plain, chat = make(), make("description: Add.", apply_chat_template=True, num_fewshot=1)
    play(chat, episode := Scripted("0"))
    turns = [(message["role"], message["content"]) for message in episode.asked[0][0]]
    assert turns == [("system", "Add."), ("user", "Q: 2+2?\nA:"), ("assistant", "4"), ("user", "Q: 0+0?\nA:")]
    examples = [list(map(taskset.example, taskset.tasks())) for taskset in (plain, chat)]
    assert examples[0] == examples[1] and len(set(examples[0])) == 2


def test_a_second_pass_draws_the_same_examples_and_a_task_that_sets_none_gets_none(make):
    taskset = make("fewshot_config: {sampler: default}", num_fewshot=1)
    assert all(list(taskset.tasks()) == list(taskset.tasks()) for _ in range(5))
    assert next(make("num_fewshot: 0", num_fewshot=2).tasks())["requests"][0]["context"] == "Q: 0+0?\nA:"


def test_a_filtered_reply_still_counts_in_a_corpus_metric(make):
    taskset = make("metric_list: [{metric: chrf}]")
    scores = [play(taskset, Scripted("0")), play(taskset, Scripted(LimitReached("filtered")), 1)]
    assert taskset.reward_range == (0, 0) and 0 < figures(taskset, scores)["chrf,none"] < 100
    with pytest.raises(EpisodeError, match="would leave it out"):
        figures(taskset, [scores[0], SimpleNamespace(info={}, metrics={}, reason="stopped")])


def test_a_group_takes_its_tasks_in_turn_and_has_no_reward_if_one_of_them_has_none(make):
    files = {
        "chrf": "include: base\ntask: chrf\nmetric_list: [{metric: chrf}]",
        "both": "group: both\ntask: [sums, chrf]",
    }
    taskset = make(files=files, task="both")
    assert list(map(taskset.key, taskset.tasks())) == ["sums:0", "chrf:0", "sums:1", "chrf:1"]
    scores = [play(taskset, Scripted("0"), index) for index in range(4)]
    assert taskset.reward_range == (0, 0) and figures(taskset, scores)["sums/exact_match,none"] == 0.5


def test_a_document_without_the_rewards_metric_is_an_error_and_not_a_zero(make):
    with pytest.raises(EpisodeError, match="gives None for exact_match,none"):
        play(make("process_results: !function code.silent"), Scripted("0"))


def test_the_version_follows_the_grading_but_not_the_prompt(make, tmp_path):
    lines = "process_results: !function code.silent\n"
    before = make(lines).version
    assert make(lines + "description: Add.").version == before
    (tmp_path / "code.py").write_text(CODE.replace("return {}", "return {'exact_match': 1}"))
    assert make(lines).version != before


@pytest.mark.parametrize(
    ("lines", "options", "words"),
    [
        ("output_type: loglikelihood_rolling", {}, "sums scores whole documents"),
        ("unsafe_code: true\nprocess_results: !function absent.run", {}, "sums runs the model's code"),
        ("doc_to_image: picture", {}, "sums shows the model images"),
        ("generation_kwargs: {num_beams: 4}", {}, "sums sets generation_kwargs.num_beams"),
        (CHOICES, {"apply_chat_template": True}, "sums needs likelihoods"),
        ("gen_prefix: So", {"apply_chat_template": True}, "sums begins the model's reply"),
        ("", {"task": "g", "files": {"g": "group: g\ntask: [{task: sums, unsafe_code: true}]"}}, "run g .* sums runs"),
        ("", {"task": "g", "files": {"g": "group: g\ntask: [sum]"}}, "lists 'sum', which names no task"),
        ("", {"task": "summs"}, "did you mean 'sums'"),
        ("metric_list: [", {}, "cannot read .*sums.yaml"),
        ("process_results: !function absent.run", {}, "cannot load sums: ImportError: .*'absent'"),
    ],
)
def test_what_cannot_be_run_is_refused_by_name(make, lines, options, words):
    with pytest.raises(ConfigError, match=words):
        make(lines, **options)


def test_a_yaml_file_can_be_named_by_its_path(make, tmp_path):
    make()
    assert len(list(LMEval(task=str(tmp_path / "sums.yaml")).tasks())) == 2


def test_the_catalogue_is_indexed_again_only_when_a_file_changes(tmp_path, monkeypatch):
    (file := tmp_path / "tasks/a.yaml").parent.mkdir()
    file.touch()
    indexes = iter({name: catalogue.Listing("tag", None, [], None)} for name in ("first", "second"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("evalstream.adapters.lm_eval.library.index_own_tasks", lambda: next(indexes))
    monkeypatch.setattr("lm_eval.__path__", [str(tmp_path)])
    assert catalogue.list_tasks() == catalogue.list_tasks() == {"first": "tag"}
    os.utime(file, (0, 0))
    assert catalogue.list_tasks() == {"second": "tag"}
