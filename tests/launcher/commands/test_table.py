import csv
import io
import json
import shutil
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from evalstream.errors import ConfigError
from evalstream.results.table import holm
from evalstream.store.plan import PlannedTask
from launcher.commands import compare, table
from rig.written_runs import write_run

OLD_RUN = Path(__file__).parents[2] / "compatibility" / "v1" / "run"
GROUPS = {"add": {"group": "math"}, "mul": {"group": "math"}}


def passing(count, of=20):
    return [1.0] * count + [0.0] * (of - count)


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def printed(capsys):
    def run(*arguments, command=table):
        assert command.main(list(map(str, arguments))) == 0
        out = capsys.readouterr().out
        return json.loads(out) if "--json" in arguments else out

    return run


def write(name, sources=None, **options):
    return write_run(Path("outputs") / name, sources, **{"plans": GROUPS, **options})


def test_holm_steps_down_and_keeps_the_order():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.6, 0.7]) == [1, 1]


def test_averages_weight_sources_equally_and_leave_out_other_scales(printed):
    sources = {"add": passing(10), "poker": [-1.0, 1.0], "words": passing(20), "mul": passing(10, 100)}
    write("a", sources, plans=GROUPS | {"poker": {"reward_range": (-2.0, 2.0)}})
    found = printed("a", "--json")
    assert list(found["sources"]) == ["add", "mul", "poker", "words"]
    row = found["runs"]["a"]
    assert row["groups"]["math"]["mean"] == pytest.approx(0.3)
    assert row["average"]["mean"] == pytest.approx(1.6 / 3)
    # Wilson's intervals: 10 of 20 is [0.2993, 0.7007], 10 of 100 is [0.0552, 0.1744], and 20 of 20 is [0.8389, 1].
    assert row["groups"]["math"]["ci95"] == pytest.approx([0.1972, 0.4070], abs=1e-4)
    assert row["average"]["ci95"] == pytest.approx([0.4463, 0.6047], abs=1e-4)
    assert "In no average, as not scored from 0 to 1: poker." in printed("a")


def test_a_difference_is_starred_only_if_it_stands_after_the_correction(printed):
    write("base", {"add": passing(5), "mul": passing(5), "words": passing(5)})
    write("tuned", {"add": passing(19), "mul": passing(9), "words": passing(5)})
    cells = printed("outputs", "--baseline", "base", "--json")["runs"]["tuned"]["sources"]
    for name, paired in printed("base", "tuned", "--json", command=compare)["sources"].items():
        assert (cells[name]["difference"], cells[name]["p_value"]) == (paired["difference"], paired["p_value"])
    assert cells["mul"]["p_value"] < 0.05 < cells["mul"]["p_adjusted"] == 2 * cells["mul"]["p_value"]
    text = printed("tuned", "--baseline", "base")
    assert text.splitlines()[1].startswith("base (baseline)")
    assert text.splitlines()[5].split() == ["+0.700*", "+0.200", "+0.450", "+0.000", "+0.300"]


@pytest.mark.parametrize(
    ("mark", "sign", "odd", "identity"),
    [
        ("incomplete", "i", {"add": [*passing(5, 19), None]}, None),
        ("other_tasks", "t", {"add": passing(5, 10)}, None),
        ("other_judge", "j", {"add": passing(5)}, {"env.judge.sampling.temperature": 1}),
        ("missing", "m", {}, None),
    ],
)
def test_a_cell_unlike_its_column_is_marked_and_not_averaged(printed, mark, sign, odd, identity):
    write("a-odd", {"mul": passing(5), **odd}, identity=identity)
    for name in "bc":
        write(name, {"mul": passing(5), "add": passing(5)})
    runs = printed("outputs", "--json")["runs"]
    assert [cell["marks"] for name, cell in runs["a-odd"]["sources"].items() if name == "add"] == [[mark]] * len(odd)
    for average in (runs["a-odd"]["average"], runs["a-odd"]["groups"]["math"]):
        assert (average["mean"], average["ci95"], average["marks"]) == (None, None, [mark])
    assert (runs["b"]["average"]["mean"], runs["b"]["average"]["marks"]) == (0.25, [])
    for form in ([], ["--format", "md"], ["--format", "latex"]):
        assert printed("outputs", *form).count(f"({sign})") >= 3  # both averages, and the legend


def test_the_same_examples_under_another_prompt_are_the_same_tasks(printed):
    for name, digest, example in (("a", "d", "e"), ("b-reworded", "x", "e"), ("c-old", "d", None), ("d", "y", "f")):
        tasks = [PlannedTask(f"t{at}", digest, example=example and f"{example}{at}") for at in range(20)]
        write(name, {"add": passing(5)}, plans={"add": {"tasks": tasks}})
    runs = printed("outputs", "--baseline", "a", "--json")["runs"]
    assert [row["sources"]["add"]["marks"] for row in runs.values()] == [[], [], [], ["other_tasks"]]
    assert runs["b-reworded"]["sources"]["add"]["p_value"] == 1


def test_the_baseline_sets_the_standard(printed):
    for name, tasks in {"a": 20, "b": 20, "c": 10}.items():
        write(name, {"add": passing(5, tasks)})
    runs = printed("outputs", "--baseline", "c", "--json")["runs"]
    assert [row["sources"]["add"]["marks"] for row in runs.values()] == [["other_tasks"], ["other_tasks"], []]


def test_names_stay_text_in_every_format(printed):
    name, source = "=1+1 *a* | <b>_x_ & 50% \x1b[31m", "[l](http://example.com)\n\\input{x} $y$"
    write(name, {source: passing(5)})
    shown = name.replace("\x1b", "\\x1b")
    assert shown in printed("outputs") and "\x1b" not in printed("outputs")
    tokens = MarkdownIt("commonmark").enable("table").parse(printed("outputs", "--format", "md"))
    cells = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for cell in cells for child in cell} == {"text"}
    assert [cell[0].content for cell in cells[:3]] == ["run", source.replace("\n", " "), shown]
    [line] = csv.DictReader(io.StringIO(printed("outputs", "--format", "csv")))
    assert (line["run"], line["name"], line["mean"], line["difference"]) == (f"'{shown}", source, "0.25", "")
    latex = printed("outputs", "--format", "latex")
    assert r"\textbackslash{}input\{x\} \$y\$ \\" in latex
    assert r"=1+1 {*}a{*} \textbar{} \textless{}b\textgreater{}\_x\_ \& 50\% " in latex


def test_runs_are_named_apart_and_ordered_by_their_numbers(printed):
    for name in ("one/step-100", "one/step-50", "two/step-50"):
        write(name, {"add": passing(5)})
    assert list(printed("one", "--json")["runs"]) == ["step-50", "step-100"]
    assert list(printed("outputs", "one", "--json")["runs"]) == ["one/step-50", "step-100", "two/step-50"]
    assert printed("one", "--baseline", "step-100", "--json")["baseline"] == "step-100"
    Path("empty").mkdir()
    for arguments, complaint in [(["empty"], "holds no runs"), (["one", "--baseline", "none"], "no run at none")]:
        with pytest.raises(ConfigError, match=complaint):
            table.main(arguments)


def test_an_online_run_stands_for_its_latest_step(printed):
    write("sft", steps={0: {"words": passing(2)}, 10: {"words": passing(12)}})
    assert printed("sft").splitlines()[1].split() == ["sft@10", "0.600"]


def test_a_released_run_appears_and_its_stream_is_read_only_for_a_baseline(printed):
    shutil.copytree(OLD_RUN, "old")
    summary = json.loads(Path("old/summary.json").read_text())
    from_stream = printed("old", "--baseline", "old", "--json")["runs"]["old"]
    assert {name: cell["mean"] for name, cell in from_stream["sources"].items()} == {
        name: source["reward"]["mean"] for name, source in summary["sources"].items()
    }
    assert from_stream["groups"] == {}
    Path("old/traces.jsonl").write_bytes(b"")
    assert printed("old", "--json")["runs"]["old"] == from_stream


def test_episodes_that_were_drawn_again_are_counted_beside_the_score(printed):
    run = Path(write("a", {"add": passing(10)}))
    assert "redrawn" not in printed(run)
    task = json.loads((run / "plan.json").read_text())["sources"]["add"]["tasks"][0]["key"]
    redo = {"kind": "reject", "at": 3, "source": "add", "step": None, "task": task, "rollout": 0, "turn": "1.1"}
    with (run / "traces.jsonl").open("a") as stream:
        stream.write(json.dumps(redo | {"redo": True}) + "\n")
    assert "0.500 (1 redrawn)" in printed(run)
    assert printed(run, "--json")["runs"]["a"]["sources"]["add"]["redrawn"] == 1
