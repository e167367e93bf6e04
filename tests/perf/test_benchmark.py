"""The benchmark's figures are not tested, only that it can tell work from its absence."""

import json
import subprocess
import sys

import pytest

from rig.workspace import ROOT

SKIMPING = """
import pathlib, sys
from perf.bench import Bench
from perf.tools import Evalstream

class Skimping(Evalstream):
    def command(self, work, url, folder):
        return [*super().command(work, url, folder), "-n", work.tasks - 1]

folder = pathlib.Path(sys.argv[1])
Bench(folder, folder, 1, 1).warm(Skimping())
"""


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], cwd=ROOT, capture_output=True, text=True)


@pytest.mark.slow
def test_a_chosen_row_is_measured_through_the_real_command_and_leaves_nothing_behind(tmp_path):
    finished = python("-m", "perf", "turns", "--scale", 0.01, "--json", "--cache", tmp_path)
    assert finished.returncode == 0, finished.stderr
    report = json.loads(finished.stdout)
    [figure] = report["figures"]
    assert 5 < figure["value"] <= figure["target"] == 11
    assert [trial["served"]["replies"] for trial in report["trials"]] == [40, 400]
    assert not list(tmp_path.iterdir())


def test_a_tool_that_skips_a_task_is_not_timed(tmp_path):
    assert "calls answered should be 8, not 7" in python("-c", SKIMPING, tmp_path).stderr
