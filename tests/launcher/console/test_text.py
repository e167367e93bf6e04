import tomllib

import pytest

from launcher.console.text import command_line
from rig.workspace import ROOT


@pytest.mark.parametrize("command", ["eval", "sft", "rescore", "show"])
def test_a_command_to_copy_under_uv_starts_with_a_script_that_exists(command, monkeypatch):
    monkeypatch.setenv("UV_RUN_RECURSION_DEPTH", "1")
    uv, run, *words = command_line(command, "RUN").split()
    assert (uv, run, words[-2:]) == ("uv", "run", [command, "RUN"])
    assert words[0] in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
