"""What `serve.ray` sends to a cluster, and which `serve` tables are refused."""

import io
import sys
import tarfile
from pathlib import Path

import pytest
from pydantic import ValidationError

from evalstream.config.serve import RayConfig, ServeConfig
from evalstream.errors import ConfigError
from evalstream.wire.messages import TasksetSpec
from launcher.ray import bundle
from rig.tasksets import QUIZ, playing


@pytest.fixture
def pack(ws, monkeypatch):
    monkeypatch.chdir(ws.path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def pack(taskset, options=None, **ray):
        packed = bundle.pack(TasksetSpec(taskset, options or {}), RayConfig(**ray), lambda text: "sk-secret" in text)
        with tarfile.open(fileobj=io.BytesIO(packed.archive)) as archive:
            names = [entry.name for entry in archive if entry.isfile()]
        assert "lib/env_server/front/server.py" in names
        return packed.spec, {name.removeprefix(f"{packed.folder}/") for name in names if name.startswith("files/")}

    return pack


def test_a_file_goes_with_its_imports_and_its_data_and_nothing_else(ws, pack, monkeypatch, caplog):
    header = "path: pathlib.Path; remote: pathlib.Path = pathlib.Path('/only/on/the/nodes')"
    own = str(ws.path / ws.taskset(playing("import lazily_imported", header=header), "code/own.py"))
    for name in ("code/lazily_imported.py", "code/unrelated.py", "code/prompt.txt", "data/a.txt", "data/deep/b.txt"):
        ws.write(name, "#" * 1000)
    ws.write("code/.env", "KEY=sk-secret")
    (ws.path / "data/deep/loop").symlink_to(ws.path / "data")
    code, data = {"code/own.py", "code/lazily_imported.py"}, {"path": str(ws.path / "data")}

    spec, files = pack(own, data, include=[Path("code/prompt.txt")])
    assert files == code | {"code/prompt.txt", "data/a.txt", "data/deep/b.txt"}
    assert (spec.id, spec.options) == ("code/own.py", {"path": "data"})

    spec, files = pack(own, data, ship_data=False)
    assert (files, spec.options) == (code, data)
    with pytest.raises(ConfigError, match=r"\.env would go to the cluster, but holds one of this run's keys"):
        pack(own, data, include=[Path("code")])
    with pytest.raises(ConfigError, match="no key goes to the cluster"):
        pack(own, data, runtime_env={"env_vars": {"TOKEN": "sk-secret"}})
    with pytest.raises(ConfigError, match="there is no nothing"):
        pack(own, data, include=[Path("nothing")])

    monkeypatch.setattr(bundle, "_MAX_BYTES", 2500)
    spec, files = pack(own, data)
    assert (files, spec.options) == (code, data) and "must have it at the same path" in caplog.text


def test_tasks_that_would_hold_the_path_of_a_copy_are_refused_as_no_resume_would_know_them(ws, pack, capsys):
    code = """
    print("imported")

    class Files(Taskset):
        folder: pathlib.Path
        whole: bool = True

        def tasks(self):
            for file in self.folder.iterdir():
                yield {"files": [file if self.whole else file.name], "others": ["/bin", "/" + "\\0" * 5000]}

        async def run(self, task, episode):
            return True
    """
    own, data = ws.taskset(code), {"folder": "data"}
    ws.write("data/a.txt", "")
    with pytest.raises(ConfigError, match=r"a\.txt, that would differ on each replica and each resume"):
        pack(own, data)
    assert pack(own, data, ship_data=False)[1] == {"own.py"}
    assert pack(own, data | {"whole": False})[1] == {"own.py", "data/a.txt"}
    assert capsys.readouterr() == ("", "imported\n" * 3)


def test_a_local_package_goes_whole_and_a_file_goes_even_if_only_the_nodes_can_import_it(ws, pack):
    ws.write("shipped_package/__init__.py", "")
    ws.write("shipped_package/words.txt", "")
    ws.taskset(QUIZ, "shipped_package/quiz.py")
    spec, files = pack("shipped_package.quiz")
    assert spec.id == "shipped_package.quiz:Quiz"
    assert files == {f"shipped_package/{name}" for name in ("__init__.py", "words.txt", "quiz.py")}

    assert pack(ws.taskset("import only_on_the_nodes\n" + QUIZ))[1] == {"own.py"}
    assert pack("arithmetic") == (TasksetSpec("arithmetic"), set())


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ({"address": "h:1", "ray": {}}, "choose one"),
        ({"address": []}, "at least one address"),
        ({"address": "h:1, tcp://h:1"}, "each only once"),
        ({"address": ["h:1", "h"]}, "should look like tcp://host:5000, not 'h'"),
        ({"pool": {"type": "static", "max_workers": 2}}, "a static pool takes num_workers"),
    ],
)
def test_a_table_that_contradicts_itself_is_refused(table, complaint):
    with pytest.raises(ValidationError, match=complaint):
        ServeConfig(**table)


def test_a_pool_has_a_worker_for_each_core_at_most_unless_told():
    tables = [{}, "static", {"num_workers": 3}, {"max_workers": 3}]
    assert [ServeConfig(pool=table).pool.workers(8) for table in tables] == [(1, 8), (8, 8), (3, 3), (1, 3)]
