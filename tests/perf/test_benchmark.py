"""The benchmark's figures are not tested, only that it can tell work from its absence."""

import json
import shutil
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

EVERY_SHAPE = """
import pathlib, sys
from perf.bench import Bench
from perf.work import Work

folder = pathlib.Path(sys.argv[1])
bench = Bench(folder, folder, 1, 1)
bench.run(bench.ours, Work(4, stream=True, images="files"), working=500, ending="unmarked")
paused = bench.run(bench.ours, Work(4, turns=3, token_ids=True, sources=2, pause_after=0), working=500)
print(paused.at_pause.servers)
"""


def python(*arguments, cwd=ROOT):
    return subprocess.run([sys.executable, *map(str, arguments)], cwd=cwd, capture_output=True, text=True)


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


@pytest.mark.slow
def test_streams_images_token_ids_and_several_sources_pass_the_benchmark_s_checks(tmp_path):
    finished = python("-c", EVERY_SHAPE, tmp_path)
    assert finished.stdout.split() == ["2"], finished.stderr


def test_without_the_baseline_in_the_history_the_error_says_how_to_get_it(tmp_path):
    shutil.copytree(ROOT / "perf", tmp_path / "perf")
    finished = python("-m", "perf", "throughput", "--cache", tmp_path / "cache", cwd=tmp_path)
    assert finished.returncode == 2
    assert "git fetch --unshallow" in finished.stderr
