"""Writes train.jsonl, from the splits that online-eval.toml does not evaluate.

uv run python configs/sft/make_data.py
"""

import json
from pathlib import Path

from dates import Dates

from evalstream.tasksets.arithmetic import Arithmetic


def pairs():
    for task in Arithmetic(split="train", size=320).tasks():
        yield task["question"], f"{task['question'].removeprefix('What is ').removesuffix('?')} = {task['answer']}"
    for task in Dates(train=True, size=160).tasks():
        yield task["question"], task["answer"]


def lines():
    for question, reply in pairs():
        yield json.dumps({"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": reply}]})


if __name__ == "__main__":
    Path(__file__).with_name("train.jsonl").write_text("\n".join(lines()) + "\n", encoding="utf-8")
