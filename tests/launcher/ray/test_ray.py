"""`serve.ray`: what is shipped, and a real cluster that loses a node."""

import contextlib
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from rig.workspace import ROOT


def loopback_only():
    """The start of a command that runs the rest in a network namespace with nothing but loopback."""
    if shutil.which("unshare") and shutil.which("ip"):
        for flags in ("-n", "-rn"):
            prefix = ["unshare", flags, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
            if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
                return prefix
    pytest.skip("Ray is started only in a network namespace, which needs `unshare -n` and `ip`")


@pytest.mark.slow
def test_an_eval_on_two_nodes_outlives_one_and_its_replica_is_placed_again(tmp_path):
    if importlib.util.find_spec("ray") is None:
        pytest.skip("needs the `ray` extra")
    prefix = loopback_only()
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:  # short, as Ray puts Unix sockets in it
        Path(scratch, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")} | {
            "HOME": scratch,
            "RAY_TMPDIR": scratch,
            "TMPDIR": scratch,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
            "RAY_memory_monitor_refresh_ms": "0",  # or it kills actors when other tests fill the machine
            "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")])),
        }
        command = [*prefix, sys.executable, "-P", Path(__file__).with_name("on_ray.py"), tmp_path]
        try:
            with (tmp_path / "scenario.log").open("wb") as log:
                status = subprocess.run(command, env=env, stdout=log, stderr=log).returncode
        finally:
            for process in psutil.process_iter():
                with contextlib.suppress(psutil.Error, OSError):
                    if process.environ().get("RAY_TMPDIR") == scratch:
                        process.kill()
    output = (tmp_path / "scenario.log").read_text()
    assert status == 0 and "Passed on Ray" in output, output
