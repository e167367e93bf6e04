"""Writes train.jsonl, from the tasks that online-eval.toml does not evaluate."""

import json
from pathlib import Path

from formats import CamelCase, Dates


def lines():
    for kind in (Dates, CamelCase):
        for task in kind(train=True, size=96).tasks():
            turns = [("user", task["question"]), ("assistant", task["answer"])]
            yield json.dumps({"messages": [{"role": role, "content": content} for role, content in turns]})


if __name__ == "__main__":
    Path(__file__).with_name("train.jsonl").write_text("\n".join(lines()) + "\n", encoding="utf-8")
