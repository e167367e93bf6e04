"""How each tool is installed, told to do the same work, and asked what it scored."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from perf.measure import Invalid
from perf.replies import MODEL
from perf.work import Work

TASKS = Path(__file__).parent / "tasks"
BASELINE_COMMIT = "05c3f92a3d941d9465f085fb2b7f4741a7d35bf4"

# Nothing else is passed on: no key, no proxy, and no setting that keeps bytecode from being cached.
_INHERITED = ("PATH", "LANG", "LC_ALL", "TMPDIR")
_OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "WANDB_MODE": "disabled",
}


_IMAGE_OPTIONS = {None: {}, "files": {"image_field": "image"}, "inline": {"messages_field": "messages"}}


@dataclass
class Recorded:
    """What a run folder holds."""

    planned: int
    turns: int = 0
    characters: int = 0
    prompt_token_ids: int = 0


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
    python = Path(sys.executable)

    def command(self, work: Work, url: str, folder: Path) -> list[object]:
        taskset: dict[str, object] = {"id": "dataset", **_IMAGE_OPTIONS[work.images]}
        if work.turns > 1:
            taskset = {"id": str(TASKS / "dialogue.py"), "turns": work.turns}
        config = {
            "model": MODEL,
            "group_size": work.rollouts,
            "run": {"name": "run"},
            "client": {"base_url": url, "stream": work.stream},
            "sampling": {"extra_body": {"return_token_ids": True}} if work.token_ids else {},
            "concurrency": {"min_inflight": work.least_in_flight or work.in_flight, "max_inflight": work.in_flight},
            "source": [{"name": Path(path).stem, "env": {"taskset": taskset | {"path": path}}} for path in work.files],
        }
        (folder / "eval.toml").write_text(tomli_w.dumps(config))
        return [self.python, "-P", "-m", "launcher", "eval", "@", "eval.toml", "--resume"]

    def result(self, folder: Path) -> tuple[int, float]:
        sources = self._sources(folder)
        scored = sum(source["scored"] for source in sources)
        return scored, sum(source["scored"] * (source["reward"]["mean"] or 0) for source in sources) / max(1, scored)

    def recorded(self, folder: Path) -> Recorded:
        found = Recorded(sum(source["planned"] for source in self._sources(folder)))
        with self.stream(folder).open("rb") as lines:
            for record in map(msgspec.json.decode, lines):
                if record["kind"] == "turn":
                    found.turns += 1
                    found.characters += len(record["reply"]["message"]["content"])
                    found.prompt_token_ids += record.get("prompt_tokens_kept", 0)
                    found.prompt_token_ids += len(record.get("prompt_token_ids", ()))
        return found

    def _sources(self, folder: Path) -> list[dict[str, Any]]:
        return list(json.loads((folder / "outputs/run/summary.json").read_bytes())["sources"].values())

    def stream(self, folder: Path) -> Path:
        return folder / "outputs/run/traces.jsonl"


class Peer(Tool):
    """A tool in a virtual environment of its own."""

    requirements: tuple[str, ...]

    def __init__(self, cache: Path) -> None:
        self._home = cache / f"{self.name}-py{sys.version_info.major}.{sys.version_info.minor}"
        self.scripts = self._home / "bin"

    def install(self) -> None:
        stamp, wanted = self._home / "installed.txt", "\n".join(self.requirements)
        if stamp.exists() and stamp.read_text() == wanted and (self.scripts / "python").exists():
            return
        print(f"Installing {' '.join(self.requirements)} into {self._home}", file=sys.stderr)
        self._install(self.requirements)
        stamp.write_text(wanted)

    def _install(self, requirements: tuple[str, ...]) -> None:
        python = self.scripts / "python"
        steps: list[list[object]] = [
            [sys.executable, "-m", "venv", "--clear", self._home],
            [python, "-m", "pip", "install", "--quiet", *requirements],
        ]
        if uv := shutil.which("uv"):
            steps = [
                [uv, "venv", "--quiet", "--no-project", "--clear", "--python", sys.executable, self._home],
                [uv, "pip", "install", "--quiet", "--python", python, *requirements],
            ]
        for step in steps:
            if subprocess.run(list(map(str, step)), check=False).returncode:
                raise Invalid(f"could not install {self.name}")


class Baseline(Evalstream, Peer):
    """An earlier evalstream, from this repository's history."""

    name = BASELINE_COMMIT[:7]
    requirements = (f"evalstream@{BASELINE_COMMIT}",)

    def __init__(self, cache: Path) -> None:
        super().__init__(cache)
        self.python = self.scripts / "python"

    def _install(self, requirements: tuple[str, ...]) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            archive = f"{scratch}/evalstream-0.1.0.tar.gz"
            command = ["git", "archive", "--prefix=evalstream-0.1.0/", f"--output={archive}", BASELINE_COMMIT]
            try:
                subprocess.run(command, cwd=TASKS.parent.parent, check=True, capture_output=True)
            except (OSError, subprocess.CalledProcessError):
                raise Invalid(
                    f"git cannot find the baseline, commit {self.name}. "
                    "Run this in a full clone; `git fetch --unshallow` completes a shallow one"
                ) from None
            super()._install((archive,))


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
