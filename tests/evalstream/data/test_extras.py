import sys

import pytest

from evalstream import ConfigError, graders
from evalstream.adapters.reasoning_gym import ReasoningGym
from evalstream.tasksets.benchmarks.competition_math import AIME25
from evalstream.tasksets.dataset import Dataset


def test_a_taskset_that_imports_the_maths_grader_is_refused_before_any_call(ws, without):
    name = ws.taskset("from evalstream.graders import *\nfrom evalstream.graders import maths")
    finished = ws.eval(name, status=2, env=without("math_verify"))
    assert "--extra math" in finished.err and "Traceback" not in finished.err
    assert not ws.model.requests


def test_each_built_in_names_its_missing_extra_while_loading_its_tasks(tmp_path, monkeypatch):
    for module in ("math_verify", "datasets", "pyarrow.parquet", "python_calamine", "reasoning_gym.factory"):
        monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(vars(graders), "maths", raising=False)
    (tmp_path / "a.csv").write_text("question,answer\nq,1\n")
    (tmp_path / "a.parquet").write_text("PAR1")
    (tmp_path / "a.xlsx").write_text("PK\x03\x04")
    for taskset, extra in [
        (Dataset(path=tmp_path / "a.csv", grader="maths"), "math"),
        (Dataset(path=tmp_path / "a.parquet"), "parquet"),
        (Dataset(path=tmp_path / "a.xlsx"), "excel"),
        (Dataset(hub="me/quiz"), "hub"),
        (AIME25(), "math .*`hub`"),
        (ReasoningGym(), "reasoning-gym"),
    ]:
        with pytest.raises(ConfigError, match=f"--extra {extra}"):
            next(taskset.tasks())
