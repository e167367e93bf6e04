"""How far the graders agree with published gradings of published replies.

    python scripts/grader_agreement.py FOLDER [--disagreements N] [--seed S]

FOLDER holds clones of the repositories that docs/reading-answers.md lists. One that is absent is left out.
"""

import argparse
import asyncio
import json
import random
import re
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from evalstream import Score, graders


class Graded(NamedTuple):
    """One reply, with our score and whether its publisher credits it."""

    group: str
    reply: str
    gold: str
    score: Score
    credited: bool


def mmlu_pro(clone: Path) -> Iterator[Graded]:
    for path in sorted(clone.glob("eval_results/*.zip")):
        with zipfile.ZipFile(path) as archive:
            rows = json.loads(archive.read(next(name for name in archive.namelist() if name.endswith(".json"))))
        for row in rows:
            if isinstance(row, dict):  # some files hold stray strings
                reply = row.get("generated_text") or row.get("model_outputs") or ""
                score = graders.multiple_choice(reply, row["answer"], row["options"])
                gold = f"{row['answer']}. {row['options'][row['answer_index']]}"
                yield Graded(path.stem.removeprefix("model_outputs_"), reply, gold, score, row["pred"] == row["answer"])


def big_bench_hard(clone: Path) -> Iterator[Graded]:
    """Only each task's accuracy is published. Comparing the text after "the answer is" reproduces it."""
    for path in sorted(clone.glob("code-davinci-002-outputs/*/*.json")):
        for row in json.loads(path.read_bytes())["outputs"]:
            reply, gold = row["prediction"], row["target"]
            grade: Callable[[str, str], Score] = graders.exact
            if re.fullmatch(r"\([A-Z]\)", gold):
                grade = graders.multiple_choice
            elif re.fullmatch(r"-?\d+", gold):
                grade = graders.numeric
            credited = reply.rpartition("the answer is ")[2].strip().removesuffix(".") == gold
            yield Graded(path.parent.name, reply, gold, grade(reply, gold), credited)


def qwen_math(clone: Path) -> Iterator[Graded]:
    for row in _lines(clone / "evaluation/data/eval_rm_maj_example/math_cot_100.jsonl"):
        for reply, credited in zip(row["code"], row["score"], strict=True):
            yield Graded("MATH", reply, row["gt"], asyncio.run(graders.maths(reply, row["gt"])), credited)
    # Minerva has no replies, so each gold such as 4.5e33 is answered as a model writes it.
    for row in _lines(clone / "evaluation/data/minerva_math/test.jsonl"):
        if found := re.search(r"\\boxed\{(-?[\d.]+)e\+?(-?\d+)\}", row["solution"]):
            for group, shift in (("Minerva, e-notation", 0), ("Minerva, ten times too large", 1)):
                reply = rf"\boxed{{{found[1]} \times 10^{{{int(found[2]) + shift}}}}}"
                yield Graded(group, reply, found[0], asyncio.run(graders.maths(reply, row["solution"])), not shift)


_MGSM_ENDINGS = {
    "bn": "উত্তর হল {}।", "de": "Die Antwort ist {}.", "en": "The answer is {}.", "es": "La respuesta es {}.",
    "fr": "La réponse est {}.", "ja": "答えは{}です。", "ru": "Ответ — {}.", "sw": "Jibu ni {}.",
    "te": "సమాధానం {}.", "th": "คำตอบคือ {}", "zh": "答案是 {}。",
}  # fmt: skip


def mgsm(clone: Path) -> Iterator[Graded]:
    """MGSM has no replies, so each gold is put in its language's closing sentence, before a check that ends in 0."""
    for language, ending in _MGSM_ENDINGS.items():
        for line in (clone / f"mgsm/mgsm_{language}.tsv").read_text(encoding="utf-8").splitlines():
            question, gold = line.rsplit("\t", 1)
            reply = f"{question}\n{ending.format(gold)}\n({gold} - {gold} = 0)"
            yield Graded("golds", reply, gold, graders.numeric(reply, gold), True)


CLONES = {"MMLU-Pro": mmlu_pro, "BIG-Bench-Hard": big_bench_hard, "Qwen2.5-Math": qwen_math, "url-nlp": mgsm}


def _lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--disagreements", type=int, default=0, metavar="N", help="also print N of each, at random")
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    if not (present := [name for name in CLONES if (flags.folder / name).is_dir()]):
        parser.error(f"{flags.folder} holds none of {', '.join(CLONES)}")
    print("| Data | Replies | They credit | We credit | Only they | Only we |\n|---|---|---|---|---|---|")
    drawn = []
    for name in present:
        graded = list(CLONES[name](flags.folder / name))
        for group in dict.fromkeys(one.group for one in graded):
            pairs = [(one.credited, one.score.reward == 1) for one in graded if one.group == group]
            counts = (
                len(pairs),
                *map(sum, zip(*pairs, strict=True)),
                pairs.count((True, False)),
                pairs.count((False, True)),
            )
            print(f"| {name}: {group} |", *(f"{count:,} |" for count in counts))
        differing = [one for one in graded if one.credited != (one.score.reward == 1)]
        drawn += random.Random(flags.seed).sample(differing, min(flags.disagreements, len(differing)))
    for one in drawn:
        print(f"\nOnly {'they' if one.credited else 'we'}; gold {one.gold!r:.60}; we read {one.score.answer!r:.60}")
        print(repr(one.reply.strip()))


if __name__ == "__main__":
    main()
