"""What runs on a node: it unpacks a shipment, and holds the lifeline of one env-server.

It travels by value, before any of our code is on the node, so it may import the standard library alone.
"""

import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import threading
from collections import deque
from typing import IO, Any

_HELD_LINES = 10_000
_PATIENCE_SECONDS = 3.0


class EnvServerActor:
    def __init__(self) -> None:
        self._root = ""
        self._process: subprocess.Popen[bytes] | None = None
        self._lines: deque[str] = deque(maxlen=_HELD_LINES)

    def start(self, archive: bytes, folder: str, search: list[str], hidden: list[str], spec: dict[str, Any]) -> str:
        """Returns its address, or else what went wrong. It gets none of the node's `hidden` variables."""
        import ray

        self._root = tempfile.mkdtemp(prefix="evalstream-")
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extraction_filter = getattr(tarfile, "data_filter", None)  # Python 3.11.4 brought it
            files.extractall(self._root)
        os.makedirs(folder := os.path.join(self._root, folder), exist_ok=True)
        paths = [*(os.path.join(self._root, path) for path in search), os.environ.get("PYTHONPATH", "")]
        environment = {name: value for name, value in os.environ.items() if name not in hidden}
        process = self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "env_server"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=folder,
            env=environment | {"PYTHONPATH": os.pathsep.join(filter(None, paths))},
        )
        assert process.stdin and process.stdout
        pump = threading.Thread(target=self._pump, args=(process.stderr,), daemon=True)
        pump.start()
        host = ray.util.get_node_ip_address()
        address = f"tcp://[{host}]:0" if ":" in host else f"tcp://{host}:0"
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(json.dumps(spec | {"address": address}).encode() + b"\n")
            process.stdin.flush()
        if line := process.stdout.readline().decode(errors="replace").strip():
            return line
        pump.join(_PATIENCE_SECONDS)
        return f"its env-server could not start on {host}: {self._lines[-1].strip() if self._lines else 'it ended'}"

    def read_log(self) -> str:
        return "".join(self._lines.popleft() for _ in range(len(self._lines)))

    def stop(self) -> str:
        """Returns the rest of its log."""
        if self._process and self._process.stdin:
            with contextlib.suppress(BrokenPipeError):
                self._process.stdin.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_PATIENCE_SECONDS)
            self._process.kill()
        if self._root:
            shutil.rmtree(self._root, ignore_errors=True)
        return self.read_log()

    def _pump(self, pipe: IO[bytes]) -> None:
        while line := pipe.readline(1 << 16):
            self._lines.append(line.decode(errors="replace"))
