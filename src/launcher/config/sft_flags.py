"""The command line of `sft`, and how it and its files become a checked config."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evalstream.config.eval import LAUNCH_KEYS
from evalstream.config.sft import SftConfig
from evalstream.errors import ConfigError
from evalstream.store.folder import RunFolder
from evalstream.system.files import safe_name
from launcher.config.arguments import Arguments, Arity, split
from launcher.config.eval_flags import REFUSED as EVAL_REFUSES
from launcher.config.layers import Layers, Origin, file_origin, read_toml
from launcher.config.saved import check_restored
from launcher.sft.job import Job
from launcher.sft.saved import check_revealed, load_config

SHORT = {
    "m": "model", "o": "output_dir", "R": "resume", "n": "eval.num_examples", "r": "eval.group_size", "h": "help",
}  # fmt: skip
RUN_KEYS = {"output_dir", "run", "monitors", "log", *LAUNCH_KEYS}
"""These belong to the eval's config but are about the whole run, so they may stand at the top level too."""

_REFUSED = {
    **{f"eval.{key}": why for key, why in EVAL_REFUSES.items() if key not in ("eval", "online")},
    "source": "under `sft`, sources are [[eval.source]]",
    "eval.env": "under `sft`, each taskset has its own [[eval.source]]",
    "ckpt": "the trainer saves at every eval; for more, set trainer.args.save_steps",
}


def parse(argv: Sequence[str]) -> Arguments:
    layers = Layers(SftConfig)

    def arity(key: str) -> Arity:
        return "switch" if key in ("json", "help") else layers.arity(_placed(key))

    arguments = split(argv, arity, SHORT)
    for flag in arguments.flags:
        if flag.key.replace("-", "_") in ("resume_path", "resume_from_path", "eval.resume"):
            flag.key = "resume"
    return arguments


def load(arguments: Arguments, command: list[str]) -> Job:
    """In rising precedence: the saved config of a run that is resumed by its path, the files, the flags."""
    for word in arguments.words:
        raise ConfigError(f"sft takes a config file after @, as in `sft @ {word if '.toml' in word else 'my.toml'}`")
    files = [path.expanduser().absolute() for path in arguments.files]
    tables = [(read_toml(path), file_origin(path)) for path in arguments.files]
    layers = _layer(tables, arguments)
    if folder := _resumed_folder(layers):
        saved, origin, earlier_files = load_config(folder)
        layers, files = _layer([(saved, origin), *tables], arguments), [*earlier_files, *files]
        layers.put(("eval", "resume"), str(folder.path), Origin("--resume"))
        check_restored(layers)
        check_revealed(layers.data)
    if layers.data.keys() <= SftConfig.model_fields.keys():
        if not layers.get(("trainer",)):
            raise ConfigError("nothing to train. Give a config with a [trainer] block, as in `sft @ my.toml`.")
        if not layers.get(("eval", "source")) and not layers.get(("eval", "env")):
            raise ConfigError("nothing to evaluate the checkpoints on; add an [[eval.source]] with env.taskset.id")
    return Job.of(layers, command, list(dict.fromkeys(files)))


def _layer(tables: list[tuple[dict[str, Any], Origin]], arguments: Arguments) -> Layers[SftConfig]:
    layers = Layers(SftConfig, _REFUSED)
    for table, origin in tables:
        for key, value in table.items():
            key = "resume" if key == "resume_path" else key
            layers.put(("eval", key) if key in RUN_KEYS else (key,), value, origin)
    for flag in arguments.flags:
        layers.put_flag(_placed(flag.key), flag)
        # As under `eval`, these two flags override every source.
        if (key := flag.key.replace("-", "_")) in ("eval.num_examples", "eval.group_size"):
            sources = layers.get(("eval", "source"))
            for source in sources if isinstance(sources, list) else ():
                if isinstance(source, dict):
                    source.pop(key.removeprefix("eval."), None)
    return layers


def _placed(key: str) -> list[str]:
    parts = key.split(".")
    return ["eval", *parts] if parts[0].replace("-", "_") in RUN_KEYS else parts


def _resumed_folder(layers: Layers[SftConfig]) -> RunFolder | None:
    asked = layers.get(("eval", "resume"))
    if not isinstance(asked, str) or asked.lower() in ("true", "false"):
        name, outputs = layers.get(("eval", "run", "name")), layers.get(("eval", "output_dir")) or "outputs"
        if asked is not True or not isinstance(name, str) or layers.get(("trainer",)):
            return None
        # The name is all there is to go on, so the rest comes from the run.
        base = layers.base(("eval", "output_dir"))
        return RunFolder((base / Path(str(outputs)).expanduser() / safe_name(name)).absolute())
    path = (layers.base(("eval", "resume")) / Path(asked).expanduser()).absolute()
    return RunFolder(path.parent if path.name == "traces.jsonl" else path)
