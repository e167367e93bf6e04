"""From a real run: what was expected and why, pairing by example, and training data."""

import json

import pytest

import evalstream


@pytest.fixture
def quiz(ws, model):
    """Three questions whose gold is 4, to each of which the model says 4, 4, 5 and 5."""
    ws.write("rows.jsonl", "".join(json.dumps({"question": f"Q{n}", "answer": "4"}) + "\n" for n in range(3)))
    model.script = lambda request: "It is 4" if request.number % 4 < 2 else "It is 5"
    return "dataset", "--env.taskset.path", "rows.jsonl", "-r", 4, "-c", 1


def test_scores_are_explained_paired_and_exported(ws, quiz):
    ws.eval(*quiz)
    ws.eval(*quiz, "--env.taskset.prompt_template", "Say: {question}", "--env.taskset.grader", "exact", name="b")
    first, second = (next(evalstream.open_run(ws.folder(name)).episodes()) for name in ("run", "b"))
    assert first.gold == "4" and first.reason
    assert first.example == second.example and first.task != second.task
    [compared] = json.loads(ws.in_process("compare", "run", "b", "--json").out)["sources"].values()
    assert (compared["tasks"], compared["only_a"], compared["only_b"]) == (3, 0, 0)
    assert ws.in_process("show", "run", "--failed").out.splitlines()[1].split()[-5:] == ["5", "4", "It", "is", "5"]

    def export(*flags):
        return [json.loads(line) for line in ws.in_process("export", "run", *flags).out.splitlines()]

    pairs = export("--format", "preference", "--dedupe", "--with-rewards")
    assert len(pairs) == 3
    assert pairs[0] == {
        "prompt": [{"role": "user", "content": "Q0"}],
        "chosen": [{"role": "assistant", "content": "It is 4"}],
        "rejected": [{"role": "assistant", "content": "It is 5"}],
        "chosen_reward": 1,
        "rejected_reward": 0,
    }
    chats = export("--format", "chat", "--max-per-task", 3, "--with-ids")
    assert len({row["id"] for row in chats}) == len(chats) == 9
    pytest.importorskip("pandas")
    frame = evalstream.open_run(ws.folder()).to_pandas()
    assert list(frame.columns[-4:]) == ["gold", "reason", "example", "estimated_cost"]
    assert frame.reward.mean() == 0.5


def test_contents_are_stored_once_and_answers_vote(ws, quiz):
    ws.eval(*quiz)
    assert len(ws.records("task")) == 3
    assert next(evalstream.open_run(ws.folder()).episodes()).data["answers"] == ["4"]
    assert ws.source()["maj@k"] == pytest.approx(dict.fromkeys("1234", 0.5))


def test_the_grader_none_reports_no_score(ws):
    ws.write("rows.jsonl", '{"question": "Write a poem."}\n')
    ws.eval("dataset", "--env.taskset.path", "rows.jsonl", "--env.taskset.grader", "none")
    assert ws.source()["reward"]["mean"] is ws.episodes()[0]["reward"] is None


@pytest.mark.slow
def test_corpus_metrics_follow_a_resume(ws):
    own = ws.taskset("""
        class Own(Taskset):
            def tasks(self):
                return [{"n": n} for n in range(1, 5)]
            async def run(self, task, episode):
                return Score(1, info=task)
            @corpus_metrics
            def totals(self, episodes):
                return {"sum": sum(one.info["n"] + one.data["n"] for one in episodes)}
    """)
    ws.eval(own, "-n", 2)
    assert ws.source()["metrics"] == {"sum": 6}
    ws.eval(own, "-n", 4, "--resume")
    assert evalstream.open_run(ws.folder()).summary["sources"].popitem()[1]["metrics"] == {"sum": 20}


@pytest.mark.slow
def test_corpus_metrics_are_computed_again_by_a_rescore(ws, model):
    own = ws.taskset("""
        class Own(Taskset):
            worth: int = 1
            def tasks(self):
                return [{"n": n} for n in range(3)]
            async def run(self, task, episode):
                await episode.chat().say(str(task["n"]))
                return Score(1, info={"worth": self.worth})
            @corpus_metrics
            def totals(self, episodes):
                return {"sum": sum(one.info["worth"] for one in episodes)}
    """)
    ws.eval(own)
    ws.command("rescore", "run", "--run.name", "again", "--env.taskset.worth", 5)
    old, new = (evalstream.open_run(ws.folder(name)).summary["sources"].popitem()[1] for name in ("run", "again"))
    assert (old["metrics"], new["metrics"]) == ({"sum": 3}, {"sum": 15})
    assert len(model.requests) == 3
