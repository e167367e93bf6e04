"""A name that both a built-in and something of the user's have."""

import sys
from pathlib import Path

import pytest

from env_server import harnesses, runtimes
from evalstream import Harness, tasksets
from evalstream.config.eval import SourceConfig
from evalstream.loading.plugins import RELEASED, find_plugin
from evalstream.loading.tasksets import load_taskset, registered
from launcher.config.name_warnings import name_warnings

THEIRS = """
import evalstream
class Theirs(evalstream.Taskset):
    def tasks(self): return []
    async def run(self, task, episode): return 0
"""


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    """A folder of installed packages, with `newer` as a built-in taskset, harness and runtime that is not released."""
    monkeypatch.setitem(tasksets.BUILT_IN, "newer", tasksets.BUILT_IN["arithmetic"])
    monkeypatch.setitem(harnesses.BUILT_IN, "newer", harnesses.BUILT_IN["bash"])
    monkeypatch.setitem(runtimes.BUILT_IN, "newer", runtimes.BUILT_IN["docker"])
    (site := tmp_path / "site").mkdir()
    monkeypatch.syspath_prepend(site)
    monkeypatch.chdir(tmp_path)
    yield site
    for module in ("newer", "their_plugins"):
        sys.modules.pop(module, None)


def install(site, name):
    (site / "their_plugins.py").write_text(THEIRS + "class TheirHarness(evalstream.Harness): pass\n")
    (info := site / "their_plugins-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: their-plugins\nVersion: 1\n")
    groups = {"tasksets": "Theirs", "harnesses": "TheirHarness", "runtimes": "TheirRuntime"}
    points = (f"[evalstream.{group}]\n{name} = their_plugins:{kind}\n" for group, kind in groups.items())
    (info / "entry_points.txt").write_text("".join(points))


def warnings(name, **agent):
    return list(name_warnings(SourceConfig(env={"taskset": {"id": name}, "agent": agent})))


def harness(name):
    return find_plugin(name, Harness, harnesses.BUILT_IN, harnesses.ENTRY_POINTS, "harness.id").__name__


def test_a_newer_name_yields_to_an_installed_one_with_a_warning(site):
    seat = {"harness": {"id": "newer"}, "runtime": {"type": "newer"}}
    assert (load_taskset("newer").__name__, harness("newer"), warnings("newer", **seat)) == ("Arithmetic", "Bash", [])
    install(site, "newer")
    assert (load_taskset("newer").__name__, harness("newer")) == ("Theirs", "TheirHarness")
    assert registered()["newer"] == "their_plugins:Theirs"
    of_taskset, of_harness, of_runtime = warnings("newer", **seat)
    assert load_taskset(of_taskset.split()[-1]).__name__ == "Arithmetic"
    assert "their_plugins:TheirHarness" in of_harness and "their_plugins:TheirRuntime" in of_runtime


def test_a_released_name_stays_ours(site):
    install(site, "gsm8k")
    assert load_taskset("gsm8k").__name__ == "GSM8K"
    assert registered()["gsm8k"] == tasksets.BUILT_IN["gsm8k"]


@pytest.mark.parametrize("file", ["newer.py", "newer/__init__.py", "site/newer.py"])
def test_a_newer_name_yields_to_a_module_that_defines_a_taskset(file):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text(THEIRS)
    [warning] = warnings("newer")
    assert file in warning and load_taskset("newer").__name__ == "Theirs"


def test_a_script_of_that_name_is_neither_run_nor_preferred():
    Path("newer.py").write_text("import evalstream\nclass Row(dict): pass\nraise SystemExit('it was run')")
    assert (load_taskset("newer").__name__, warnings("newer")) == ("Arithmetic", [])


def test_a_verifiers_package_with_a_built_ins_name_gets_a_warning_that_says_which_runs(site):
    for module in ("reverse_text", "newer"):
        (site / f"{module}.py").write_text("import verifiers.v1 as vf\n")
    [released], [newer] = warnings("reverse-text"), warnings("newer")
    assert released.startswith("reverse-text is the built-in") and 'env.taskset.name = "reverse-text"' in released
    assert newer.startswith("newer is the installed verifiers package")
    assert load_taskset("reverse-text").__name__ == "ReverseText"


def test_the_released_names_are_all_built_in():
    tables = {"tasksets": tasksets, "harnesses": harnesses, "runtimes": runtimes}
    assert all(set(RELEASED[f"evalstream.{group}"]) <= table.BUILT_IN.keys() for group, table in tables.items())
