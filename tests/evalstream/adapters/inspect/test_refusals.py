"""What is read from a task's files, with no import of Inspect."""

import importlib.util
import textwrap

import pytest

from evalstream import ConfigError, SandboxSpec
from evalstream.adapters.inspect import Inspect, catalogue, compose
from evalstream.adapters.inspect.definition import Definition

IDLE = {"image": "debian", "command": "tail -f /dev/null"}


@pytest.fixture
def write(tmp_path):
    def write(code, name="own.py"):
        (tmp_path / name).write_text(textwrap.dedent(code))
        return str(tmp_path / name)

    return write


def test_a_task_is_refused_for_what_it_reaches_in_other_files_and_not_for_its_neighbours(write):
    write("from inspect_ai import tool\ndef tools():\n    return [tool.web_search()]\n", "parts.py")
    file = write("""
        from inspect_ai.model import get_model
        from parts import tools
        TOOLS = tools()
        @task
        def searching(): return TOOLS, get_model(role="victim")
        @task(name="plain")
        def other(): return get_model()
    """)
    with pytest.raises(ConfigError, match=r"(?s)inspect_ai.tool.web_search: .*model role victim"):
        Inspect(task=f"{file}@searching")
    assert Definition(catalogue.find(f"{file}@plain")).names == {"inspect_ai.model.get_model"}


@pytest.mark.parametrize(
    ("mark", "body", "has_judge"),
    [
        ("solver", "get_model()", False),
        ("scorer(metrics=[])", "get_model()", True),
        ("solver", "get_model('openai/gpt-4o')", True),
        ("solver", "get_model(role='grader')", True),
        ("solver", "model_graded_qa()", True),
    ],
)
def test_a_judge_is_found_in_the_source(write, mark, body, has_judge):
    file = write(f"""
        from inspect_ai.model._model import get_model
        from inspect_ai.scorer import model_graded_qa
        def helper(): return {body}
        @{mark}
        def part(): return helper()
        @task
        def own(): return part()
    """)
    assert Definition(catalogue.find(file)).has_judge is has_judge


@pytest.mark.parametrize(
    ("suffix", "args", "message"),
    [
        ("", {}, "defines first, second; choose one"),
        ("@frist", {}, "did you mean 'first'"),
        ("@first", {"shot": 1}, "no parameter 'shot'; did you mean 'shots'"),
        (".gone.py", {}, "there is no file"),
    ],
)
def test_a_wrong_name_says_what_there_is(write, suffix, args, message):
    file = write("@task\ndef first(shots=0): ...\n@task\ndef second(): ...\n")
    with pytest.raises(ConfigError, match=message):
        Inspect(task=file + suffix, args=args)


@pytest.mark.skipif(not importlib.util.find_spec("inspect_evals"), reason="needs the inspect extra")
def test_the_tasks_of_inspect_evals_are_listed_and_found():
    assert "GSM8K" in catalogue.list_tasks()["inspect_evals/gsm8k"]
    assert catalogue.find("inspect_evals/arc_easy").file.name == "arc.py"


def test_one_idle_container_becomes_our_sandbox(tmp_path):
    service = IDLE | {
        "image": "debian:${SAMPLE_METADATA_TAG}",
        "mem_limit": "${MEMORY:-0.5gb}",
        "environment": ["A=b=c"],
        "working_dir": "/work",
        "x-local": True,
    }
    expected = SandboxSpec(image="debian:12", network=True, memory_mb=512, env={"A": "b=c"}, workdir="/work")
    assert compose.from_services({"box": service}, tmp_path, {"SAMPLE_METADATA_TAG": "12"}) == ("box", expected)
    (tmp_path / "Dockerfile").write_text('FROM debian\nCMD ["tail", "-f", "/dev/null"]\n')
    _, built = compose.from_services({"default": {"build": ".", "network_mode": "none"}}, tmp_path, {})
    assert built == SandboxSpec(build=tmp_path, network=False)


@pytest.mark.parametrize(
    ("services", "message"),
    [
        ({"default": IDLE, "database": IDLE}, "several containers"),
        ({"default": IDLE | {"volumes": ["a:/a"]}}, "Compose key volumes"),
        ({"default": IDLE | {"network_mode": "host"}}, "no mode host"),
        ({"default": IDLE | {"command": "nginx"}}, "own command"),
        ({"default": IDLE | {"build": {"context": ".", "args": {"A": "b"}}}}, "Compose key build"),
    ],
)
def test_any_other_sandbox_is_refused_by_name(tmp_path, services, message):
    with pytest.raises(ConfigError, match=message):
        compose.from_services(services, tmp_path, {})
