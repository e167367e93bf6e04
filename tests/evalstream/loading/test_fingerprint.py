"""A code hash is part of a run's identity: if one of these changes, released runs are refused on resume."""

import pytest

from evalstream.loading.fingerprint import code_hash
from evalstream.loading.tasksets import load_taskset

OWN = """from evalstream import Taskset


class Own(Taskset):
    def tasks(self):
        return [{}]

    async def run(self, task, episode):
        return 1
"""
SUBCLASS_HASHES = {
    "04b10bb07e0d981c": ["aime25", "aime26", "arithmetic", "dataset", "math500", "reverse-text"],
    "6c7331484629cbf0": ["gsm8k", "harbor", "kuhn-poker", "lifelong", "reasoning-gym", "verifiers"],
    "b3d5fba3cf94d670": ["swebench-verified", "terminal-bench-2"],
}


def test_a_file_taskset_keeps_its_released_hash(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own.py").write_text(OWN)
    assert code_hash(load_taskset(str(tmp_path / "own.py"))) == "f22b5338cafabb5b"


@pytest.mark.parametrize(("name", "released"), [(name, h) for h, names in SUBCLASS_HASHES.items() for name in names])
def test_a_subclass_of_a_built_in_keeps_its_released_hash(name, released):
    assert code_hash(type("Own", (load_taskset(name),), {"__module__": "builtins"})) == released
