"""`inference`: serve a small model on this machine's CPU."""

import asyncio
import contextlib
import os

from pydantic import Field

from evalstream.config.base_model import Table
from evalstream.errors import ConfigError
from evalstream.system.hosts import is_loopback
from launcher.config.arguments import split
from launcher.config.help import model_rows, section
from launcher.config.layers import Layers, Origin
from launcher.console.text import command_line, say
from launcher.inference.embedded import ServerProcess
from launcher.processes.child_log import ChildLog
from orchestrator.models.providers import DEMO_MODEL, LOCAL

_USAGE = """\
Usage: inference [MODEL] [FLAGS]

Serve a small Llama, Qwen2 or Qwen3 model on this machine's CPU, behind OpenAI's chat API.

  inference
  inference HuggingFaceTB/SmolLM2-360M-Instruct --port 8001
  inference checkpoints/step_100"""


class InferenceConfig(Table):
    model: str = Field(default=DEMO_MODEL.removeprefix(LOCAL), min_length=1)
    """A Hugging Face hub id, or a folder that transformers saved."""
    host: str = Field(default="127.0.0.1", min_length=1)
    """Where to listen. The server asks for no key."""
    port: int = Field(default=8000, ge=0, le=65535)
    """0 takes a free one."""


def main(argv: list[str]) -> int:
    layers, short = Layers(InferenceConfig, {}), {"h": "help", "m": "model"}
    arguments = split(argv, lambda key: "switch" if key == "help" else layers.arity(key.split(".")), short)
    if arguments.take("help"):
        print(f"{_USAGE}\n\n{section('Flags', model_rows(InferenceConfig, short=short).values())}")
        return 0
    if arguments.files:
        raise ConfigError("inference reads no config file; see --help")
    if len(arguments.words) > 1:
        raise ConfigError(f"a server has one model, not {' and '.join(arguments.words)}")
    for word in arguments.words:
        layers.put(("model",), word, Origin(""))
    for flag in arguments.flags:
        layers.put_flag(flag.key.split("."), flag)
    config = layers.validate()
    model = config.model.removeprefix(LOCAL)
    with contextlib.closing(ServerProcess(model, config.host, config.port, ChildLog(), os.environ)) as server:
        asyncio.run(_serve(server, model, config.host))
    return 1


async def _serve(server: ServerProcess, model: str, host: str) -> None:
    url = await server.start()
    say(f"Serving {model} at {url}\n  {command_line('eval', 'arithmetic', '--client.base_url', url)}")
    if not is_loopback(host):
        say("warning: anyone who can reach this port can use the model, and swap it for another folder on this machine")
    await server.keep_alive()
