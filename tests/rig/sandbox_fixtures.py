import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from rig.sandboxes import IMAGE, pack_root
from rig.workspace import wait_until


@pytest.fixture
def sandbox_host(ws):
    """Gives the workspace a host of its own, as far as admission goes. No test may leave a sandbox's folder behind."""
    (scratch := ws.path / "tmp").mkdir()
    ws.env |= {"TMPDIR": str(scratch), "XDG_CACHE_HOME": str(ws.path / "cache")}
    yield
    wait_until(lambda: not list(scratch.glob("evalstream-sandboxes-*/evalstream-*")))


class Store:
    """A Podman store of the tests' own, from which no registry beyond loopback can be reached."""

    def __init__(self, folder):
        self.folder = folder
        self.env = {
            "CONTAINERS_STORAGE_CONF": str(folder / "storage.conf"),
            "CONTAINERS_REGISTRIES_CONF": str(folder / "registries.conf"),
        }
        if os.geteuid() and "XDG_RUNTIME_DIR" not in os.environ:  # else rootless Podman has one for each $TMPDIR
            (folder / "state").mkdir(mode=0o700)
            self.env["XDG_RUNTIME_DIR"] = str(folder / "state")
        (folder / "storage.conf").write_text(
            f'[storage]\ndriver = "overlay"\ngraphroot = "{folder}/graph"\nrunroot = "{folder}/run"\n'
            f'rootless_storage_path = "{folder}/graph"\n'
        )
        (folder / "registries.conf").write_text('[[registry]]\nlocation = "docker.io"\nblocked = true\n')

    def __call__(self, *arguments, check=True):
        done = subprocess.run(["podman", *map(str, arguments)], env=os.environ | self.env, capture_output=True)
        assert not (check and done.returncode), done.stderr.decode()
        return done.stdout.decode().split()

    def containers(self):
        return self("ps", "--all", "--external", "--quiet")


@pytest.fixture(scope="session")
def store():
    if not (shutil.which("podman") and Path("/usr/bin/python3").exists()):
        pytest.skip("needs podman, and /usr/bin/python3 for its image")
    folder = Path(tempfile.mkdtemp(prefix="podman-", dir="/tmp"))  # Podman refuses a long path
    store = Store(folder)
    pack_root(folder / "root.tar")
    store("import", "--change", "ENV PATH=/usr/bin", folder / "root.tar", IMAGE)
    yield store
    store("rm", "--all", "--force", "--time", "0", check=False)
    store("rmi", "--all", "--force", check=False)
    subprocess.run(["umount", folder / "graph/overlay"], capture_output=True)
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def podman(store, ws, sandbox_host):
    ws.env |= store.env
    yield store
    wait_until(lambda: not store.containers())


@pytest.fixture(scope="session")
def apptainer_image(tmp_path_factory):
    """A folder that Apptainer can run."""
    if not (shutil.which("apptainer") and Path("/usr/bin/python3").exists()):
        pytest.skip("needs apptainer, and /usr/bin/python3 for its image")
    folder = tmp_path_factory.mktemp("image")
    pack_root(folder / "root.tar")
    (folder / "root").mkdir()
    subprocess.run(["tar", "-xof", folder / "root.tar", "-C", folder / "root"], check=True)
    return folder / "root"
