import pytest

from rig.workspace import ROOT


def test_a_missing_extra_is_named_with_the_way_round_it(ws):
    ws.write("site/ctranslate2.py", "raise ModuleNotFoundError(name='ctranslate2')")
    error = ws.command("inference", status=2, env={"PYTHONPATH": f"{ws.path / 'site'}:{ROOT / 'src'}"}).err
    assert "`local` extra" in error and "--client.base_url" in error and "Traceback" not in error


@pytest.mark.slow
def test_the_real_demo_model_is_evaluated_with_no_key_and_no_server(ws):
    """The first run on a machine downloads it."""
    pytest.importorskip("ctranslate2", reason="needs the `local` extra")
    rows = [("France", "Paris"), ("Japan", "Tokyo"), ("Italy", "Oslo")]
    lines = (f'{{"question": "What is the capital of {country}?", "answer": "{city}"}}\n' for country, city in rows)
    flags = "--env.taskset.path", ws.write("rows.jsonl", "".join(lines)), "--env.taskset.grader", "contains"
    sampling = "--sampling.temperature", 0, "--sampling.max_completion_tokens", 12
    finished = ws.command("eval", "dataset", *flags, *sampling, "--run.name", "run", status=None)
    if "hub cannot be reached" in finished.err:
        pytest.skip("the demo model is not cached, and cannot be downloaded")
    assert finished.status == 0, finished.err
    assert "demo model" in finished.out
    assert ws.source()["reward"]["mean"] == pytest.approx(2 / 3, abs=1e-3)
    [turn] = [turn for turn in ws.records("turn") if "France" in turn["messages"][0]["content"]]
    assert turn["reply"]["message"]["content"] == "The capital of France is Paris."
    assert turn["usage"]["prompt_tokens"] == 37, "the question's 7, and those of the model's own template"
    assert not ws.survivors()
