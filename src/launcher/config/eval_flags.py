"""The command line of `eval`: its shorthands, and how they become keys."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evalstream.config.eval import EvalConfig
from evalstream.errors import ConfigError
from evalstream.store.folder import RunFolder
from evalstream.system.files import safe_name
from launcher.config.arguments import Arguments, Arity, Flag, split
from launcher.config.launch import Launch, anchor_id
from launcher.config.layers import Layers, Origin, file_origin, read_toml
from launcher.config.saved import check_restored, load_saved

SHORT = {
    "n": "num_examples", "r": "group_size", "m": "model", "c": "inflight", "o": "output_dir",
    "R": "resume", "s": "save_results", "f": "save_every", "h": "help",
}  # fmt: skip
_OWN: dict[str, Arity] = {
    "inflight": "value", "save_results": "switch", "save_every": "value", "json": "switch", "help": "switch",
    "resume_path": "value", "resume_from_path": "value",
}  # fmt: skip
_PER_SOURCE = ("env", "serve")

_ONLINE = "`interval` belongs to the online evals of `sft`; a standalone eval runs each source once"
REFUSED = {
    "interval": _ONLINE,
    "source.interval": _ONLINE,
    "source.ratio": "`ratio` belongs to training sources; choose how many tasks with num_examples",
    "eval": "the keys of [eval] now stand at the top level, and [[eval.source]] is [[source]]",
    "ckpt": "every turn is always saved; continue a run with --resume",
    "online": "online evals are the [eval] block of `sft`",
    "env_server_base_port": "env-servers take free ports; pin one with a source's serve.address",
    "rollouts_per_example": "this is group_size",
    "max_concurrent": "this is concurrency.max_inflight, or -c",
    "sampling.max_tokens": "unknown key; did you mean 'max_completion_tokens'?",
    "max_tokens": "unknown key; did you mean 'sampling.max_completion_tokens'?",
}


def parse(argv: Sequence[str]) -> Arguments:
    layers = Layers(EvalConfig)

    def arity(key: str) -> Arity:
        parts = key.split(".")
        return _OWN.get(key.replace("-", "_")) or layers.arity(
            ["source", "0", *parts] if parts[0] in _PER_SOURCE else parts
        )

    arguments = split(argv, arity, SHORT)
    arguments.take("save_results", "save_every")  # every turn is always saved
    for flag in arguments.flags:
        if flag.key.replace("-", "_") in ("resume_path", "resume_from_path"):
            flag.key = "resume"
        elif flag.key == "resume" and isinstance(flag.value, str) and _is_taskset(flag.value) and not arguments.words:
            arguments.words.append(flag.value)
            flag.value = True
    return arguments


def _is_taskset(word: str) -> bool:
    """In `eval --resume gsm8k`, the word after the flag is no path."""
    from evalstream.tasksets import BUILT_IN

    return not Path(word).is_dir() and (word in BUILT_IN or word.endswith(".py") or ":" in word)


def load(arguments: Arguments, command: list[str]) -> Launch:
    tables = [(read_toml(path), file_origin(path)) for path in arguments.files]
    for table, _ in tables:
        if "resume_path" in table:
            table["resume"] = table.pop("resume_path")
    return layer(tables, arguments, command)


def layer(
    tables: list[tuple[dict[str, Any], Origin]],
    arguments: Arguments,
    command: list[str],
    folder: RunFolder | None = None,
) -> Launch:
    """In rising precedence: the saved config of a run that is resumed by its path, the tables, the flags."""
    layers = Layers(EvalConfig, REFUSED)
    files = [path.expanduser().absolute() for path in arguments.files]
    if folder := folder or _resumed_folder(tables, arguments):
        saved, origin, earlier_files = load_saved(folder)
        tables, files = [(saved, origin), *tables], [*earlier_files, *files]
    for table, origin in tables:
        for key, value in table.items():
            if key not in _PER_SOURCE:
                layers.put((key,), value, origin)
        for key in _PER_SOURCE:
            for index in _targets(layers, key, origin) if key in table else ():
                layers.put(("source", index, key), table[key], origin)
    _choose_source(layers, arguments.words)
    for flag in arguments.flags:
        _apply(layers, flag)
    if folder:
        layers.put(("resume",), str(folder.path), Origin("--resume"))
    check_restored(layers)
    if "source" not in layers.data and not layers.data.keys() - EvalConfig.model_fields.keys():
        if not folder and layers.get(("resume",)) and isinstance(name := layers.get(("run", "name")), str):
            outputs = layers.base(("output_dir",)) / str(layers.get(("output_dir",)) or "outputs")
            return layer(tables, arguments, command, RunFolder((outputs.expanduser() / safe_name(name)).absolute()))
        raise ConfigError(
            "nothing to evaluate. Name a taskset, as in `eval gsm8k`, or a config, as in `eval @ my.toml`."
        )
    return Launch(layers.validate(), layers, command, list(dict.fromkeys(files)))


def _resumed_folder(tables: list[tuple[dict[str, Any], Origin]], arguments: Arguments) -> RunFolder | None:
    asked = [(table["resume"], origin.base) for table, origin in tables if "resume" in table]
    asked += [(flag.value, Path()) for flag in arguments.flags if flag.key == "resume"]
    if not asked or not isinstance(asked[-1][0], str | Path) or str(asked[-1][0]).lower() in ("true", "false"):
        return None
    path = (asked[-1][1] / Path(asked[-1][0]).expanduser()).absolute()
    return RunFolder(path.parent if path.name == "traces.jsonl" else path)


def _choose_source(layers: Layers[EvalConfig], words: list[str]) -> None:
    if len(words) > 1:
        raise ConfigError(f"one taskset at most, not {' and '.join(words)}; for several, write [[source]] blocks")
    if not words:
        return
    word = words[0]
    if word.endswith(".toml"):
        raise ConfigError(f"a config file goes after @, as in `eval @ {word}`")
    if not isinstance(sources := layers.data.get("source", []), list):
        return  # validation says what is wrong with it
    keys = [("source", index, "env", "taskset", "id") for index in range(len(sources))]
    ids = [layers.get(key) and _located(str(layers.get(key)), layers.base(key)) for key in keys]
    names = [layers.get(("source", index, "name")) for index in range(len(ids))]
    if ids == [None]:  # a file has set the source's other keys
        layers.put(("source", 0, "env", "taskset", "id"), word, Origin(""))
    elif kept := [index for index in range(len(ids)) if word == names[index] or _located(word, Path()) == ids[index]]:
        layers.keep_items(("source",), kept)
    else:
        layers.put(("source",), [{"env": {"taskset": {"id": word}}}], Origin(""))


def _located(taskset_id: str, base: Path) -> str:
    return os.path.normpath(anchor_id(taskset_id, base))


def _apply(layers: Layers[EvalConfig], flag: Flag) -> None:
    parts = flag.key.split(".")
    head = parts[0].replace("-", "_")
    if flag.key == "inflight":
        for bound in ("min_inflight", "max_inflight"):
            layers.put_flag(["concurrency", bound], flag)
    elif head in _PER_SOURCE:
        for index in _targets(layers, ".".join(parts[:2]), Origin(flag.spelling)):
            layers.put_flag(["source", str(index), *parts], flag)
    else:
        layers.put_flag(parts, flag)
        bounds = layers.get(("concurrency",))
        if head == "concurrency" and parts[-1].startswith("max") and isinstance(bounds, dict):
            # A cap that a file or an earlier attempt had pinned may still be lowered by its upper bound alone.
            with contextlib.suppress(KeyError, TypeError):
                if (
                    bounds["min_inflight"] > bounds["max_inflight"]
                    and layers.base(("concurrency", "min_inflight")) != Path()
                ):
                    del bounds["min_inflight"]
        if head in ("num_examples", "group_size") and isinstance(sources := layers.get(("source",)), list):
            for source in sources:
                if isinstance(source, dict):
                    source.pop(head, None)


def _targets(layers: Layers[EvalConfig], key: str, origin: Origin) -> range:
    """The sources that a top-level `env` or `serve` key is for."""
    if not isinstance(layers.get(("source",)), list) or not layers.get(("source",)):
        layers.put(("source",), [{}], origin)
    count = len(layers.get(("source",)))
    if count > 1 and (key.startswith("env") or key == "serve.address"):
        raise ConfigError(
            f"{origin.label}: `{key}` needs a single source, and there are {count}. "
            f"Set it in a [[source]] block, or number the source, as in --source.0.{key}..."
        )
    return range(count)
