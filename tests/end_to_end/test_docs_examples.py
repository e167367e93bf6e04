"""The examples in the docs, taken from the pages themselves."""

import re
import tomllib

from evalstream.loading.options import build_taskset
from evalstream.wire.messages import TasksetSpec
from rig.model import tool_call
from rig.workspace import ROOT


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)


def clever(request):
    """Gets everything right but the capital of Japan."""
    numbers = [int(number) for number in re.findall(r"-?\d+", request.first)]
    if request.first.startswith("Find my number"):
        hints = [message["content"] for message in request.messages if message["role"] == "tool"]
        guess = 4 + sum(step if hint == "higher" else -step for hint, step in zip(hints, (2, 1, 1), strict=False))
        return "Found it." if "right" in hints else tool_call("guess", f'{{"number": {guess}}}')
    if verdict := re.search(r"VERDICT-\w+", request.first):
        return f"{verdict[0]}: pass"
    if "°C" in request.first:
        return f"{numbers[0] * 1.8 + 32:.1f}"
    if "12 * 12" in request.first:
        return "It is 144."
    return str(sum(numbers)) if numbers else "Nairobi" if "Kenya" in request.first else "Paris"


def test_every_example_in_the_guides_runs_and_scores_as_it_should(ws):
    sources = ['env.taskset = {id = "dataset", path = "quiz.csv", tag_fields = ["subject"]}']
    ws.write("quiz.csv", *blocks("own-data.md", "csv"))
    for code in blocks("environments.md", "python"):
        name = re.match(r"# (\w+)\.py\n", code)[1]
        judge = '\nenv.judge.model = "scripted"' if "judge" in code else ""
        sources.append(f'name = "{name}"\nenv.taskset.id = "{ws.write(f"{name}.py", code)}"{judge}')
    ws.model.script = clever
    ws.eval("@", ws.write("all.toml", "".join(f"[[source]]\n{source}\n" for source in sources)))
    means = {name: source["reward"]["mean"] for name, source in ws.summary()["sources"].items()}
    assert means == {
        "dataset": 1,
        "capitals": 0.5,
        "cities": 0.5,
        "guessing": 1,
        "riddles": 1,
        "ledger": 1,
        "weather": 1,
    }
    assert ws.summary()["sources"]["cities"]["metrics"]["precision"] == 0.5


def test_the_dataset_configs_in_the_guide_are_valid():
    configs = blocks("own-data.md", "toml")
    assert configs
    for config in configs:
        options = tomllib.loads(config)["source"][0]["env"]["taskset"]
        build_taskset(TasksetSpec(options.pop("id"), options))._check()
