import gc
import os
import sys

import pytest
from hypothesis import settings

from rig.model import ScriptedModel
from rig.workspace import Workspace

pytest_plugins = ["rig.extras_fixtures", "rig.sandbox_fixtures", "rig.sft_fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_xdist_auto_num_workers():
    """One more than the cores, as tests also wait. Each worker collects every test, so further ones only add load."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return min(cores + 1, 8)


def pytest_collection_finish():
    # A full collection over all that was imported would stall the scripted servers, which run in this process.
    gc.freeze()


@pytest.fixture
def models():
    """Makes scripted model servers, and ends them after the test."""
    made = []

    def make(*arguments, **options):
        made.append(ScriptedModel(*arguments, **options))
        return made[-1]

    yield make
    for model in made:
        model.close()


@pytest.fixture
def model(models):
    return models()


@pytest.fixture
def ws(tmp_path, model):
    workspace = Workspace(tmp_path, model)
    yield workspace
    workspace.close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _refuse_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refuse_skip((yield))


def _refuse_skip(report):
    """CI installs everything, so there a skip means that something went untested."""
    if report.skipped and os.environ.get("TESTS_MAY_NOT_SKIP"):
        report.outcome, report.longrepr = "failed", f"skipped, which this run forbids: {report.longrepr[-1]}"
    return report
