"""A checked `sft` config, with its defaults resolved."""

import contextlib
import hashlib
import importlib.util
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from evalstream.config.sft import PORT, SftConfig
from evalstream.errors import ConfigError, import_extra
from launcher.attempt.sources import Sources
from launcher.config.arguments import Arguments
from launcher.config.checked_config import Launch
from launcher.config.layers import Layers
from launcher.config.loader import Loader
from launcher.config.saved.sft import find_own_secrets
from launcher.config.syntax import SFT
from launcher.sft.chats import read_chats
from launcher.sft.serving import free_url
from launcher.sft.spawning import why_unrunnable
from orchestrator.client.secrets import Redactor
from orchestrator.models.providers import LOCAL

_SAMPLES = 64


@dataclass
class Job:
    config: SftConfig
    launch: Launch
    redact: Redactor
    environment: dict[str, str]
    """The environment for child processes: ours, without any key."""
    chats: int
    """The number of training chats, for the built-in trainer."""
    identity: dict[str, Any]
    """What a resumed trainer must share with the one that it continues."""

    @classmethod
    def load(cls, arguments: Arguments, command: list[str]) -> Self:
        loader = Loader(SFT, arguments)
        layers = loader.load_sft()
        config = layers.validate()
        _resolve_model(config, layers)
        _resolve_commands(config, layers)
        _resolve_server(config, layers)
        launch = Launch(config.eval, layers, command, loader.paths, SFT.prefix)
        keys = Sources(launch)
        keys.redact.add(find_own_secrets(config))
        launch.command = [keys.redact(word) for word in command]
        own, chats = config.trainer, []
        identity: dict[str, Any] = {"model": config.model}
        if config.model and Path(config.model).is_absolute():
            identity["model (its weights)"] = _sample_weights(Path(config.model))
        if own.data is not None:
            try:
                chats = read_chats(own.data)
            except ConfigError as error:
                raise layers.error(("trainer", "data"), str(error)) from None
            identity |= {f"trainer.{key}": getattr(own, key) for key in ("learning_rate", "batch_size")}
            contents = hashlib.blake2b(digest_size=8)
            for chat in chats:
                contents.update(repr(chat).encode())
            identity["trainer.data (its contents)"] = contents.hexdigest()
        return cls(config, launch, keys.redact, keys.environment, len(chats), identity)

    def check_installed(self) -> None:
        for module in () if self.config.trainer.command else ("torch", "trl"):
            if importlib.util.find_spec(module) is None:  # importing either takes seconds
                import_extra(module, "train")


def _resolve_model(config: SftConfig, layers: Layers[SftConfig]) -> None:
    key: tuple[str, ...] = ("model",)
    if config.model is None and (config.eval.model or "").startswith(LOCAL):
        config.model, key = config.eval.model, ("eval", "model")
    if config.model is None:
        if not config.trainer.command:
            raise ConfigError("which model is to be trained? Set `model` to a hub id or a folder.")
        return
    config.model = _located(config.model, key, layers)
    served = config.eval.model or ""
    if served.startswith(LOCAL) and _located(served, ("eval", "model"), layers) != config.model:
        raise layers.error(("eval", "model"), f"would be scored as step 0 of {config.model}; leave it out")


def _located(model: str, key: tuple[str, ...], layers: Layers[SftConfig]) -> str:
    name = model.removeprefix(LOCAL)
    folder = layers.base(key) / Path(name).expanduser()
    if not folder.is_dir() and name.startswith(("/", "./", "../", "~")):
        raise layers.error(key, f"there is no folder {folder}")
    return str(folder.resolve()) if folder.is_dir() else name


def _sample_weights(folder: Path) -> str:
    """Hash a sample of the weights, to tell one model from another. Reading them all would take minutes."""
    sample = hashlib.blake2b(digest_size=8)
    for path in sorted([*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin")]):
        with contextlib.suppress(OSError), path.open("rb") as file:
            size = path.stat().st_size
            for at in range(_SAMPLES):
                file.seek(size * at // _SAMPLES)
                sample.update(file.read(4096))
    return sample.hexdigest()


def _resolve_commands(config: SftConfig, layers: Layers[SftConfig]) -> None:
    for name, table in (("trainer", config.trainer), ("inference", config.inference)):
        if table.command:
            table.cwd = table.cwd or layers.base((name, "command")).absolute()
            if problem := why_unrunnable(table.command[0], table.cwd):
                raise layers.error((name, "command"), problem)


def _resolve_server(config: SftConfig, layers: Layers[SftConfig]) -> None:
    evals, inference = config.eval, config.inference
    if inference.command:
        if len(evals.client.urls) > 1:
            raise layers.error(("inference", "command"), "starts one server, but eval.client.base_url lists several")
        if not evals.client.urls:
            if not any(PORT in word for word in inference.command):
                raise layers.error(
                    ("inference", "command"), f"where will it listen? Pass it {PORT}, or set eval.client.base_url"
                )
            evals.client = evals.client.under(type(evals.client)(base_url=free_url()))
        if not (evals.model or config.model):
            raise layers.error(("inference", "command"), "which model will it serve? Set `model`, or eval.model")
        evals.model = evals.model or config.model
    elif not evals.client.urls:
        if config.model is None or (evals.model and not evals.model.startswith(LOCAL)):
            raise ConfigError(
                "where are the checkpoints to be served? Give eval.client.base_url or inference.command, or leave "
                "out eval.model and set `model`, to run them on the embedded CPU server."
            )
        if inference.reload != "sglang":
            raise layers.error(("inference", "reload"), "the embedded server speaks sglang only")
        evals.model = evals.model or LOCAL + config.model
    elif inference.reload == "model-path":
        evals.model = evals.model or config.model
    if inference.reload == "lora" and not config.trainer.command:
        raise layers.error(("inference", "reload"), "lora needs a trainer.command that saves adapters")
