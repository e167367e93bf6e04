import json
import subprocess
import sys

import pytest

from evalstream import ConfigError
from evalstream.loading.tasksets import load_taskset
from evalstream.tasksets import BUILT_IN
from launcher.commands import init
from launcher.commands import list as list_command

EXTRAS = ("math_verify", "datasets", "pyarrow", "reasoning_gym", "verifiers")


def test_list_shows_every_taskset_without_its_extra_and_beside_a_broken_one(ws, without):
    ws.write("site/broken.py", "print('noise')\nraise SystemExit('\\x1b[31mno good')")
    ws.write("site/plugin-1.dist-info/METADATA", "Name: plugin\nVersion: 1\n")
    ws.write("site/plugin-1.dist-info/entry_points.txt", "[evalstream.tasksets]\nbroken = broken:Gone\n")
    out = ws.command("list", env=without(*EXTRAS)).out
    assert {line.split()[0] for line in out.splitlines() if line[:3].strip()} >= {*BUILT_IN, "broken"}
    text = " ".join(out.split())
    assert "not installed" not in text and r"broken failed on import: SystemExit: \x1b[31mno good" in text
    assert "noise" not in text
    kinds = {block.splitlines()[0]: block.splitlines()[1:] for block in out.split("\n\n")}
    assert sum(map(len, kinds.values())) == len(BUILT_IN) + 1
    assert any(line.startswith("  mmlu ") for line in kinds["Published benchmarks:"])
    assert [line.split()[0] for line in kinds["Installed:"]] == ["broken"]


def test_list_explains_the_options_of_a_named_taskset(capsys):
    assert list_command.main(["gsm8k"]) == 0
    assert "--env.taskset.split test|train" in capsys.readouterr().out
    list_command.main(["gsm8k", "--json"])
    split = json.loads(capsys.readouterr().out)["gsm8k"]["options"]["split"]
    assert (split["default"], split["operational"], split["required"]) == ("test", True, False)
    with pytest.raises(ConfigError, match="did you mean 'gsm8k'"):
        list_command.main(["gsm8"])


@pytest.mark.slow
def test_init_writes_a_taskset_whose_test_passes_and_can_fail(ws):
    def own_tests():
        command = [sys.executable, "-m", "pytest", "-q", "envs/word-game"]
        env = ws.env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return subprocess.run(command, cwd=ws.path, env=env, capture_output=True, text=True)

    assert "eval @ envs/word-game/eval.toml" in ws.command("init", "envs/word-game").out
    assert "1 passed" in (finished := own_tests()).stdout, finished.stdout

    taskset = ws.path / "envs/word-game/word_game_taskset.py"
    taskset.write_text(taskset.read_text().replace("return contains(", "return True or contains("))
    assert "1 failed" in own_tests().stdout


def test_init_never_overwrites(tmp_path):
    (tmp_path / "quiz").mkdir()
    (tmp_path / "quiz/eval.toml").write_text("mine")
    with pytest.raises(ConfigError, match=r"nothing was written.*eval\.toml"):
        init.main([str(tmp_path / "quiz")])
    assert [(path.name, path.read_text()) for path in (tmp_path / "quiz").iterdir()] == [("eval.toml", "mine")]
    with pytest.raises(ConfigError, match="cannot write"):
        init.main([str(tmp_path / "quiz/eval.toml/inner")])


def test_init_takes_any_plain_name_and_refuses_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for name in ("class", "My Env v1.2"):
        init.main([str(tmp_path / name)])
        [file] = (path for path in (tmp_path / name).glob("*.py") if not path.name.startswith("test_"))
        assert len(list(load_taskset(str(file))().tasks())) == 4
    with pytest.raises(ConfigError, match="cannot name a taskset"):
        init.main([str(tmp_path / '2"x')])
