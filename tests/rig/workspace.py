"""A scratch folder in which the real commands run."""

import contextlib
import importlib
import io
import json
import os
import subprocess
import sys
import tempfile
import textwrap
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
_AMBIENT = ("OPENAI_", "PRIME_", "WANDB_", "EVALSTREAM_", "UV_RUN_", "PYTEST_", "PYTHONDONTWRITEBYTECODE")
_PRELUDE = "import asyncio, os, pathlib, subprocess, time\nfrom evalstream import *\n"

# Limits for a hang. Both are below the 600 s for which the tests' stuck processes sleep.
_EVENT_SECONDS = 180
_COMMAND_SECONDS = 540


def wait_until(condition, seconds=_EVENT_SECONDS):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found


def signal_all(processes, number):
    """Signal these psutil processes, but for any that have ended."""
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


@dataclass
class Finished:
    status: int
    out: str
    err: str


class Running:
    def __init__(self, command, cwd, env, **options):
        with contextlib.ExitStack() as stack:
            self._out, self._err = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(2))
            self.process = subprocess.Popen(
                command,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=self._out,
                stderr=self._err,
                **options,
            )
            self._files = stack.pop_all()

    @property
    def out(self):
        return os.pread(self._out.fileno(), 1 << 28, 0).decode()

    @property
    def err(self):
        return os.pread(self._err.fileno(), 1 << 28, 0).decode()

    def signal(self, number):
        self.process.send_signal(number)

    def descendants(self, module=None):
        """Those that run `python -m module`, or all."""
        found = []
        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(self.process.pid).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    if module is None or module in child.cmdline():
                        found.append(child)
        return found

    def wait(self, status=None, seconds=_COMMAND_SECONDS):
        code = self.process.wait(seconds)
        assert status is None or code == status, f"exit status {code}\n{self.out}\n{self.err}"
        return Finished(code, self.out, self.err)

    def close(self):
        self.process.kill()
        self.process.wait()
        self._files.close()


class Workspace:
    def __init__(self, path, model):
        self.path = path
        self.model = model
        self._mark = uuid.uuid4().hex
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(_AMBIENT)}
        self.env |= {"XDG_CONFIG_HOME": str(path / ".config"), "TEST_WORKSPACE": self._mark}
        self._started = []

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return name

    def taskset(self, code, name="own.py"):
        """Write a taskset file, with evalstream's public names and a few modules already imported."""
        return self.write(name, _PRELUDE + textwrap.dedent(code))

    def spawn(self, *arguments, env=None, **options):
        """Start `evalstream ARGUMENTS`."""
        command = [sys.executable, "-P", "-m", "launcher", *map(str, arguments)]
        self._started.append(Running(command, self.path, self.env | (env or {}), **options))
        return self._started[-1]

    def command(self, *arguments, status=0, **options):
        return self.spawn(*arguments, **options).wait(status)

    def in_process(self, name, *arguments, status=0):
        """Run a command that only reads runs, such as `show`, without the cost of a launch."""
        out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
        with contextlib.chdir(self.path), contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            code = importlib.import_module(f"launcher.commands.{name}").main(list(map(str, arguments)))
        finished = Finished(code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())
        assert code == status, finished
        return finished

    def start(self, *arguments, name="run", **options):
        """Start an eval of the scripted model, into outputs/NAME."""
        return self.spawn("eval", "--client.base_url", self.model.url, "--run.name", name, *arguments, **options)

    def eval(self, *arguments, status=0, **options):
        return self.start(*arguments, **options).wait(status)

    def folder(self, name="run"):
        return self.path / "outputs" / name

    def records(self, kind=None, name="run"):
        path = self.folder(name) / "traces.jsonl"
        lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
        return [record for record in map(strict_json, lines) if kind in (None, record["kind"])]

    def episodes(self, name="run"):
        """The standing outcome of each episode."""
        outcomes = self.records("episode", name)
        return list({(e["source"], e["step"], e["task"], e["rollout"]): e for e in outcomes}.values())

    def summary(self, name="run"):
        return strict_json((self.folder(name) / "summary.json").read_bytes())

    def source(self, name="run"):
        """The summary of a run's only source."""
        [source] = self.summary(name)["sources"].values()
        return source

    def survivors(self):
        """Live processes that descend from a command of this workspace."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if process.environ().get("TEST_WORKSPACE") == self._mark:
                    found.append(process)
        return found

    def close(self):
        for running in self._started:
            running.close()
        for process in self.survivors():
            with contextlib.suppress(psutil.Error):
                process.kill()


def strict_json(data):
    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    return json.loads(data.decode("utf-8"), parse_constant=refuse)
