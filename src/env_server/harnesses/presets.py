"""Known agents as presets of `program`: where each comes from, and how it runs with only our endpoint to talk to."""

import json
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from env_server.harnesses.fetch_agents import ARCHITECTURE, cached, install_with_python, unpack_from_npm
from env_server.harnesses.program import Agent
from env_server.runtimes.reachable import Reachable
from evalstream.config.agent import AGENT_VERSIONS
from evalstream.endpoint import Endpoint
from evalstream.errors import ConfigError

_MOUNT = "/.evalstream-agent"
_WRITABLE_HOME = '[ -w "$HOME" ] || export HOME=$(mktemp -d)'
_PATIENCE_SECONDS = 7 * 86400  # the run's own deadlines decide how long a reply may take
_RIPGREP_VERSION = "1.18.0"


class Preset(Agent):
    always_asks = True
    name: ClassVar[str]

    version: str
    """The agent's exact version."""
    args: list[str] = []
    """Further arguments for the agent's command."""

    @classmethod
    def fetch(cls, version: str, folder: Path) -> None:
        raise NotImplementedError

    def launch(self, endpoint: Endpoint, folder: str) -> str:
        """The shell command that runs the agent on the task in its stdin. `folder` is what `fetch` filled, quoted."""
        raise NotImplementedError

    @classmethod
    def prepare(cls, options: Mapping[str, object], table: str) -> Mapping[str, Path]:
        super().prepare(options, table)
        version, key = str(options.get("version", cls.version)), f"{table}.version"
        if not re.fullmatch(r"\d+\.\d+\.\d+[\w.-]*", version):
            raise ConfigError(f"{version!r} is not an exact version, such as {cls.version}", key)
        try:
            return {_MOUNT: cached(f"{cls.name}-{version}", lambda folder: cls.fetch(version, folder))}
        except ConfigError as error:
            raise ConfigError(str(error), key) from None

    def command_line(self, endpoint: Endpoint, runtime: Reachable) -> str:
        launch = self.launch(endpoint, shlex.quote(runtime.path_inside(_MOUNT)))
        return f"{_WRITABLE_HOME}; {launch} {shlex.join(self.args)}"


class Codex(Preset):
    name = "codex"
    version: str = AGENT_VERSIONS[name]

    @classmethod
    def fetch(cls, version: str, folder: Path) -> None:
        unpack_from_npm("@openai/codex", f"{version}-linux-{ARCHITECTURE}", folder)

    def launch(self, endpoint: Endpoint, folder: str) -> str:
        provider = {
            "name": "evalstream",
            "base_url": endpoint.base_url,
            "env_key": "OPENAI_API_KEY",
            "wire_api": "responses",
            "stream_idle_timeout_ms": _PATIENCE_SECONDS * 1000,
        }
        settings = {
            "model": endpoint.model,
            "model_provider": "evalstream",
            **{f"model_providers.evalstream.{key}": value for key, value in provider.items()},
            "check_for_update_on_startup": False,
            "web_search": "disabled",
            "analytics.enabled": False,
            "feedback.enabled": False,
            **{f"otel.{kind}exporter": "none" for kind in ("", "trace_", "metrics_")},
            **{f"features.{name}": False for name in ("plugins", "apps")},
        }
        flags = shlex.join(f"--config={key}={json.dumps(value)}" for key, value in settings.items())
        # Codex's own sandbox cannot start inside ours.
        unconfined = "--skip-git-repo-check --dangerously-bypass-approvals-and-sandbox"
        return f"{folder}/package/vendor/*/bin/codex exec {unconfined} {flags}"


class OpenCode(Preset):
    name = "opencode"
    version: str = AGENT_VERSIONS[name]

    @classmethod
    def fetch(cls, version: str, folder: Path) -> None:
        unpack_from_npm(f"opencode-linux-{ARCHITECTURE}", version, folder)
        # Its search tools would otherwise download ripgrep.
        unpack_from_npm(f"@vscode/ripgrep-linux-{ARCHITECTURE}", _RIPGREP_VERSION, folder / "package")

    def launch(self, endpoint: Endpoint, folder: str) -> str:
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": endpoint.base_url, "apiKey": "{env:OPENAI_API_KEY}", "timeout": False},
            "models": {endpoint.model: {}},
        }
        settings = {
            "provider": {"evalstream": provider},
            "enabled_providers": ["evalstream"],
            "model": f"evalstream/{endpoint.model}",
            "permission": {"*": "allow", "websearch": "deny", "codesearch": "deny", "question": "deny"},
            "share": "disabled",
            "snapshot": False,
        }
        off = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "CLAUDE_CODE", "EXTERNAL_SKILLS")
        variables = " ".join(["OPENCODE_PURE=1", *(f"OPENCODE_DISABLE_{name}=1" for name in off)])
        variables += f' PATH="$PATH":{folder}/package/package/bin'
        variables += f" OPENCODE_CONFIG_CONTENT={shlex.quote(json.dumps(settings))}"
        # Without a title it spends a model call on one.
        return f"{variables} {folder}/package/bin/opencode run --title task"


class MiniSweAgent(Preset):
    name = "mini-swe-agent"
    version: str = AGENT_VERSIONS[name]

    @classmethod
    def fetch(cls, version: str, folder: Path) -> None:
        pinned = Path(__file__).with_name(f"{cls.name}-{version}.txt")
        install_with_python(["-r", str(pinned)] if pinned.exists() else [f"{cls.name}=={version}"], folder)

    def launch(self, endpoint: Endpoint, folder: str) -> str:
        variables = "MSWEA_CONFIGURED=true MSWEA_COST_TRACKING=ignore_errors LITELLM_LOCAL_MODEL_COST_MAP=True"
        flags = f"--yolo --exit-immediately --cost-limit 0 --model {shlex.quote(f'openai/{endpoint.model}')}"
        return f'task=$(cat); {variables} {folder}/run minisweagent.run.mini {flags} --task "$task"'
