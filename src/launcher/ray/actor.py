"""The Ray actor that unpacks a bundle on a node and runs one env-server, which ends when the actor does.

This module is pickled by value, before any of our code is on the node, so it may import only the standard library.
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

_BUFFERED_LINES = 10_000
_EXIT_SECONDS = 3.0
_DRAIN_SECONDS = 1.0  # a process that the taskset left behind may keep the log's pipe open


class EnvServerActor:
    def __init__(self) -> None:
        self._root = ""
        self._process: subprocess.Popen[bytes] | None = None
        self._reader: threading.Thread | None = None
        self._lines: deque[str] = deque(maxlen=_BUFFERED_LINES)

    def start(self, archive: bytes, folder: str, search: list[str], hidden: list[str], spec: dict[str, Any]) -> str:
        """Start the env-server, without the node's `hidden` variables. Returns its address, or else what went wrong."""
        import ray

        self._root = tempfile.mkdtemp(prefix="evalstream-")
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extraction_filter = getattr(tarfile, "data_filter", None)  # absent before Python 3.11.4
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
        reader = self._reader = threading.Thread(target=self._read_stderr, args=(process.stderr,), daemon=True)
        reader.start()
        host = ray.util.get_node_ip_address()
        address = f"tcp://[{host}]:0" if ":" in host else f"tcp://{host}:0"
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(json.dumps(spec | {"address": address}).encode() + b"\n")
            process.stdin.flush()
        if line := process.stdout.readline().decode(errors="replace").strip():
            return line
        reader.join(_EXIT_SECONDS)
        return f"its env-server could not start on {host}: {self._lines[-1].strip() if self._lines else 'it ended'}"

    def read_log(self) -> str:
        return "".join(self._lines.popleft() for _ in range(len(self._lines)))

    def stop(self) -> str:
        """Stop the env-server, and return the rest of its log."""
        if self._process and self._process.stdin:
            with contextlib.suppress(BrokenPipeError):
                self._process.stdin.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_SECONDS)
            self._process.kill()
        if self._reader:
            self._reader.join(_DRAIN_SECONDS)
        return self.read_log()

    def delete_files(self) -> None:
        if self._root:
            shutil.rmtree(self._root, ignore_errors=True)

    def _read_stderr(self, pipe: IO[bytes]) -> None:
        while line := pipe.readline(1 << 16):
            self._lines.append(line.decode(errors="replace"))
