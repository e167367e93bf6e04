"""How each tool is installed, told to do the same work, and asked what it scored."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from perf.measure import Invalid
from perf.mock import MODEL

TASKS = Path(__file__).parent / "tasks"

# Nothing else is passed on: no key, no proxy, and no setting that keeps bytecode from being cached.
_INHERITED = ("PATH", "LANG", "LC_ALL", "TMPDIR", "PYTHONPATH")
_OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "WANDB_MODE": "disabled",
}


@dataclass(frozen=True)
class Work:
    tasks: int
    in_flight: int = 128
    """The cap, or with `least_in_flight` the most that it may adapt to."""
    least_in_flight: int | None = None
    rollouts: int = 1
    turns: int = 1


class Tool:
    """Each runs in a folder that holds `rows.jsonl`, with that folder as its home."""

    name: str

    def command(self, work: Work, url: str, folder: Path) -> list[object]:
        raise NotImplementedError

    def result(self, folder: Path) -> tuple[int, float]:
        """How many episodes it scored, and their mean."""
        raise NotImplementedError

    def environment(self, url: str, folder: Path) -> Mapping[str, str]:
        return {name: os.environ[name] for name in _INHERITED if name in os.environ} | _OFFLINE | {"HOME": str(folder)}


class Evalstream(Tool):
    name = "evalstream"

    def command(self, work: Work, url: str, folder: Path) -> list[object]:
        taskset = ["dataset"] if work.turns == 1 else [TASKS / "dialogue.py", "--env.taskset.turns", work.turns]
        return [
            *(sys.executable, "-P", "-m", "launcher", "eval", *taskset, "--env.taskset.path", "rows.jsonl"),
            *("-r", work.rollouts, "-m", MODEL, "--client.base_url", url, "--run.name", "run", "--resume"),
            *("--concurrency.min_inflight", work.least_in_flight or work.in_flight),
            *("--concurrency.max_inflight", work.in_flight),
        ]

    def result(self, folder: Path) -> tuple[int, float]:
        [source] = json.loads((folder / "outputs/run/summary.json").read_bytes())["sources"].values()
        with self.stream(folder).open("rb") as lines:
            turns = sum(json.loads(line)["kind"] == "turn" for line in lines)
        if turns < source["scored"] or turns != source["usage"]["calls"]:
            raise Invalid(f"the stream holds {turns} turns, for {source['usage']['calls']} calls")
        return source["scored"], source["reward"]["mean"]

    def stream(self, folder: Path) -> Path:
        return folder / "outputs/run/traces.jsonl"


class Peer(Tool):
    requirements: tuple[str, ...]

    def __init__(self, cache: Path) -> None:
        self._home = cache / f"{self.name}-py{sys.version_info.major}.{sys.version_info.minor}"
        self.scripts = self._home / "bin"

    def install(self) -> None:
        stamp, wanted = self._home / "installed.txt", "\n".join(self.requirements)
        if stamp.exists() and stamp.read_text() == wanted and (self.scripts / "python").exists():
            return
        print(f"Installing {' '.join(self.requirements)} into {self._home}", file=sys.stderr)
        python = self.scripts / "python"
        steps: list[list[object]] = [
            [sys.executable, "-m", "venv", "--clear", self._home],
            [python, "-m", "pip", "install", "--quiet", *self.requirements],
        ]
        if uv := shutil.which("uv"):
            steps = [
                [uv, "venv", "--quiet", "--no-project", "--clear", "--python", sys.executable, self._home],
                [uv, "pip", "install", "--quiet", "--python", python, *self.requirements],
            ]
        for step in steps:
            if subprocess.run(list(map(str, step)), check=False).returncode:
                raise Invalid(f"could not install {self.name}")
        stamp.write_text(wanted)


class LmEval(Peer):
    name = "lm-eval"
    requirements = ("lm-eval[api]==0.4.13",)

    def command(self, work: Work, url: str, folder: Path) -> list[object]:
        model = f"model={MODEL},base_url={url}/chat/completions,num_concurrent={work.in_flight},tokenizer_backend=None"
        return [
            *(self.scripts / "lm-eval", "run", "--model", "local-chat-completions", "--model_args", model),
            *("--include_path", TASKS, "--tasks", "sums", "--apply_chat_template"),
            *("--log_samples", "--output_path", "outputs"),
        ]

    def result(self, folder: Path) -> tuple[int, float]:
        [path] = folder.glob("outputs/*/results_*.json")
        report = json.loads(path.read_bytes())
        return report["n-samples"]["sums"]["effective"], report["results"]["sums"]["exact_match,none"]


class Inspect(Peer):
    name = "Inspect"
    requirements = ("inspect-ai==0.3.298", "openai")

    def command(self, work: Work, url: str, folder: Path) -> list[object]:
        shutil.copy(TASKS / "sums_for_inspect.py", folder)  # it takes only a relative path
        return [
            *(self.scripts / "inspect", "eval", "sums_for_inspect.py", "--model", f"openai-api/mock/{MODEL}"),
            *("--max-connections", work.in_flight, "--display", "none", "--log-dir", "outputs"),
        ]

    def environment(self, url: str, folder: Path) -> Mapping[str, str]:
        return {**super().environment(url, folder), "MOCK_BASE_URL": url, "MOCK_API_KEY": "none"}

    def result(self, folder: Path) -> tuple[int, float]:
        [path] = folder.glob("outputs/*.eval")
        command = [str(self.scripts / "inspect"), "log", "dump", "--header-only", str(path)]
        header = json.loads(subprocess.check_output(command, cwd=folder, env=self.environment("", folder)))
        if header["status"] != "success":
            raise Invalid(f"Inspect's log says {header['status']}: {header.get('error')}")
        return header["results"]["completed_samples"], header["results"]["scores"][0]["metrics"]["accuracy"]["value"]
