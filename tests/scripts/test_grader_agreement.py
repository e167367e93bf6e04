import json
import subprocess
import sys
import zipfile
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "scripts" / "grader_agreement.py"


def test_disagreements_are_counted_each_way_and_shown(tmp_path):
    replies = [("The answer is (A).", "A"), ("The answer is (A) or (B).", "A"), ("Answer: red", None), ("B", "B")]
    question = {"options": ["red", "blue"], "answer": "A", "answer_index": 0}
    rows = [{**question, "generated_text": reply, "pred": pred} for reply, pred in replies]
    (folder := tmp_path / "MMLU-Pro" / "eval_results").mkdir(parents=True)
    with zipfile.ZipFile(folder / "model_outputs_tiny.zip", "w") as archive:
        archive.writestr("tiny.json", json.dumps([*rows, "stray"]))
    out = subprocess.check_output([sys.executable, SCRIPT, tmp_path, "--disagreements", "9"], text=True)
    assert "| MMLU-Pro: tiny | 4 | 2 | 2 | 1 | 1 |" in out
    assert "(A) or (B)" in out and "Answer: red" in out and "'The answer is (A).'" not in out
