import pytest

from env_server.runtimes import container, host_processes
from env_server.runtimes.capacity import Machine, capacity_of, check_fits
from evalstream.config.agent import RuntimeConfig
from evalstream.errors import ConfigError
from evalstream.sandbox import SandboxSpec

HOST = Machine("this host", 8, 16_000)


@pytest.fixture
def machine_if_info_says(tmp_path, monkeypatch):
    def machine(size):
        (tmp_path / "docker").write_text(f'#!/bin/sh\n[ "$1" = ps ] || echo {size}\n')
        (tmp_path / "docker").chmod(0o755)
        runtime = container.Docker(SandboxSpec())
        runtime.check()
        return container.machine_of(runtime)

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(host_processes, "_probes", {})
    monkeypatch.setattr(container, "this_host", lambda: HOST)
    return machine


def test_room_is_counted_from_the_engines_virtual_machine(machine_if_info_says):
    machine = machine_if_info_says(f"4 {8000 << 20}")
    assert capacity_of(RuntimeConfig(), machine) == (4000, 6400)
    with pytest.raises(ConfigError, match="12,000 MB, and docker's machine has 8,000"):
        check_fits(SandboxSpec(memory_mb=12_000), RuntimeConfig(), "agent", machine)


@pytest.mark.parametrize("size", ["0 0", "unknown", f"64 {1 << 40}"])
def test_an_engine_that_gives_no_size_or_a_larger_one_leaves_the_hosts(machine_if_info_says, size):
    assert machine_if_info_says(size) == HOST
