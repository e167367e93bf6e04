"""Builds the config of `eval`, `sft` and `evaluate` from variables, a resumed run's saved config, files and flags."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evalstream.config.eval import LAUNCH_KEYS
from evalstream.config.table import merge
from evalstream.errors import ConfigError
from evalstream.store.folder import RunFolder
from evalstream.system.files import safe_name
from launcher.config.arguments import Arguments, Flag
from launcher.config.checked_config import Launch, anchor_id
from launcher.config.env_vars import read_variables, warn_of_unknown_variables
from launcher.config.keys import lookup, nest
from launcher.config.layers import Layer, Layers, Origin, read_layer
from launcher.config.saved import SavedConfig, check_restored, load_saved
from launcher.config.saved_sft import check_revealed, load_config
from launcher.config.syntax import EVAL, SFT, Syntax
from launcher.console.text import say

_KEYWORDS = Origin("evaluate()")
_FOLDER_KEYS = {"output_dir", "run", *LAUNCH_KEYS}
_CREDENTIALS = ("api_key_var", "headers", "headers_from_env")
_FOR_EVERY_SOURCE = ("num_examples", "group_size")  # a flag for one of these overrides the sources' own values


class Loader:
    """Reads the variables and files of one launch, and lays them under its flags."""

    def __init__(self, syntax: Syntax, arguments: Arguments) -> None:
        self._syntax = syntax
        self._arguments = arguments
        self._variables = [self._placed(layer) for layer in read_variables(syntax)]
        self._files = [self._placed(read_layer(path)) for path in arguments.files]
        self.paths = list(dict.fromkeys(path.expanduser().absolute() for path in arguments.files))
        """The config files, those of a resumed run's earlier attempts first."""
        warn_of_unknown_variables(syntax)

    def output_dir(self) -> Path:
        """Where the run's folder will be, which is known before the config is complete."""
        if folder := self._resumed_by_path():
            return folder.path.parent
        return self._last_path("output_dir") or Path("outputs").absolute()

    def load_eval(self, command: list[str]) -> Launch:
        layers = self._stack_all("source")
        if "source" not in layers.data and layers.data.keys() <= layers.model.model_fields.keys():
            raise ConfigError(
                "nothing to evaluate. Name a taskset, as in `eval gsm8k`, or a config, as in `eval @ my.toml`."
            )
        return Launch(layers.validate(), layers, command, self.paths)

    def load_rescore(self, saved: SavedConfig, command: list[str]) -> Launch:
        """The config of a new run that starts from another's. No variable changes it, and no file resumes it."""
        for layer in self._files:
            layer.table.pop("resume", None)
        layers = self._stack_on(saved, [])
        return Launch(layers.validate(), layers, command, self.paths)

    def load_sft(self) -> Layers[Any]:
        for word in self._arguments.words:
            example = word if ".toml" in word else "my.toml"
            raise ConfigError(f"sft takes a config file after @, as in `sft @ {example}`")
        layers = self._stack_all("trainer")
        if layers.data.keys() <= layers.model.model_fields.keys():
            if not layers.get(("trainer",)):
                raise ConfigError("nothing to train. Give a config with a [trainer] block, as in `sft @ my.toml`.")
            if not layers.get(("eval", "source")) and not layers.get(("eval", "env")):
                raise ConfigError("nothing to evaluate the checkpoints on; add an [[eval.source]] with env.taskset.id")
        return layers

    def _stack_all(self, required: str) -> Layers[Any]:
        """Without the `required` key, --resume and run.name together stand for that run's saved config."""
        prefix = self._syntax.prefix
        locating = [layer for layer in self._variables if _FOLDER_KEYS & set(lookup(layer.table, prefix) or ())]
        if folder := self._resumed_by_path():
            return self._resume(folder, locating)
        given = self._stack(locating)
        resume, name = given.get((*prefix, "resume")), given.get((*prefix, "run", "name"))
        if resume and str(resume).lower() != "false" and isinstance(name, str) and not given.get((required,)):
            return self._resume(RunFolder(self.output_dir() / safe_name(name)), locating)
        self._withhold_credentials(given.get((*prefix, "client", "base_url")))
        layers = self._stack(self._variables)
        check_restored(layers)
        return layers

    def _resume(self, folder: RunFolder, variables: list[Layer]) -> Layers[Any]:
        """Other variables could only fill in keys that the run left at their defaults, and so would change it."""
        online = self._syntax is SFT
        layers = self._stack_on(load_config(folder) if online else load_saved(folder), variables)
        layers.put((*self._syntax.prefix, "resume"), str(folder.path), Origin("--resume"))
        if online:
            check_revealed(layers.data)
        if unused := [layer.origin.label for layer in self._variables if layer not in variables]:
            say(f"note: the run keeps its saved config, whatever {', '.join(unused)} may say; flags can change it")
        return layers

    def _resumed_by_path(self) -> RunFolder | None:
        path = self._last_path("resume")
        return RunFolder(path.parent if path.name == "traces.jsonl" else path) if path else None

    def _last_path(self, key: str) -> Path | None:
        """The path that the highest layer gives for a key of the run. None if it gives a boolean, or nothing."""
        at = [*self._syntax.prefix, key]
        given = [(lookup(table, at), origin.base) for table, origin in [*self._variables, *self._given()]]
        for flag in self._arguments.flags:
            if self._syntax.place(flag.key.replace("-", "_")) == at:
                given.append((flag.value, Path()))
        value, base = next((pair for pair in reversed(given) if pair[0] is not None), (None, Path()))
        if not isinstance(value, str | os.PathLike) or (key == "resume" and str(value).lower() in ("true", "false")):
            return None
        return (base / Path(value).expanduser()).absolute()

    def _withhold_credentials(self, url: Any) -> None:
        """Where a file or flag replaces the variables' endpoint, the keys that they give for it do not follow."""
        found = (lookup(layer.table, (*self._syntax.prefix, "client")) for layer in self._variables)
        clients = [client for client in found if isinstance(client, dict)]
        if url is not None and any(client.get("base_url", url) != url for client in clients):
            for client in clients:
                for key in _CREDENTIALS:
                    client.pop(key, None)

    def _placed(self, layer: Layer) -> Layer:
        """The same layer, with each top-level key where the model has it."""
        table: dict[str, Any] = {}
        for key, value in sorted(layer.table.items(), key=lambda item: item[0] == "resume_path"):
            path = [key] if "." in key else self._syntax.place("resume" if key == "resume_path" else key)
            table = merge(table, nest(path, value))
        return Layer(table, layer.origin)

    def _given(self) -> list[Layer]:
        return [*self._files, self._placed(Layer(self._arguments.keywords, _KEYWORDS))]

    def _stack_on(self, saved: SavedConfig, variables: list[Layer]) -> Layers[Any]:
        self.paths = list(dict.fromkeys([*saved.files, *self.paths]))
        layers = self._stack([*variables, Layer(saved.table, saved.origin)])
        check_restored(layers)
        return layers

    def _stack(self, lowest: Sequence[Layer]) -> Layers[Any]:
        """Lay the files, the keywords, the taskset's name and the flags over `lowest`, in that order."""
        syntax, words = self._syntax, self._arguments.words
        layers = Layers(syntax.model, syntax.refused)
        *files, (keywords, _) = self._given()
        # These are for the source that the taskset's name chooses, so they go on after it, as flags do.
        late = {key: keywords.pop(key) for key in syntax.per_source if key in keywords and words}
        for table, origin in [*lowest, *files, (keywords, _KEYWORDS)]:
            for key in sorted(table, key=lambda key: key in syntax.per_source):
                sources = _target_sources(layers, key, origin) if key in syntax.per_source else None
                for path in [(key,)] if sources is None else [("source", index, key) for index in sources]:
                    layers.put(path, table[key], origin)
        _choose_source(layers, words)
        for index in range(len(_sources(layers, ()))):
            for key, value in late.items():
                layers.put(("source", index, key), value, _KEYWORDS)
        for key in () if "source" in keywords else keywords:
            _override_sources(layers, (), key)
        for flag in self._arguments.flags:
            _put_flag(layers, syntax, flag)
        return layers


def load_eval(arguments: Arguments, command: list[str]) -> Launch:
    return Loader(EVAL, arguments).load_eval(command)


def _choose_source(layers: Layers[Any], words: list[str]) -> None:
    """Apply the taskset named on the command line: it picks among a file's sources, or else replaces them."""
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
    ids = [layers.get(key) and _absolute_id(str(layers.get(key)), layers.base(key)) for key in keys]
    names = [layers.get(("source", index, "name")) for index in range(len(ids))]
    if ids == [None]:  # a file has set the source's other keys
        layers.put(keys[0], word, Origin(""))
    elif kept := [at for at in range(len(ids)) if word == names[at] or _absolute_id(word, Path()) == ids[at]]:
        layers.keep_items(("source",), kept)
    else:
        layers.put(("source",), [{"env": {"taskset": {"id": word}}}], Origin(""))


def _absolute_id(taskset_id: str, base: Path) -> str:
    return os.path.normpath(anchor_id(taskset_id, base))


def _put_flag(layers: Layers[Any], syntax: Syntax, flag: Flag) -> None:
    parts, prefix = syntax.place(flag.key), syntax.prefix
    if flag.key == "inflight" and flag.key in syntax.extra_flags:
        for bound in ("min_inflight", "max_inflight"):
            layers.put_flag(["concurrency", bound], flag)
    elif parts[0] in syntax.per_source:
        for index in _target_sources(layers, ".".join(parts[:2]), Origin(flag.spelling)):
            layers.put_flag(["source", str(index), *parts], flag)
    else:
        layers.put_flag(parts, flag)
        key = ".".join(parts).replace("-", "_").removeprefix("".join(f"{part}." for part in prefix))
        _override_sources(layers, prefix, key)
        if key == "concurrency.max_inflight" and layers.base((*prefix, "concurrency", "min_inflight")) != Path():
            # This flag alone can lower a cap whose lower bound comes from a file or an earlier attempt.
            bounds = layers.get((*prefix, "concurrency"))
            with contextlib.suppress(TypeError, ValueError):
                if int(bounds["min_inflight"]) > bounds["max_inflight"]:
                    del bounds["min_inflight"]


def _sources(layers: Layers[Any], prefix: tuple[str, ...]) -> list[Any]:
    sources = layers.get((*prefix, "source"))
    return sources if isinstance(sources, list) else []


def _override_sources(layers: Layers[Any], prefix: tuple[str, ...], key: str) -> None:
    for source in _sources(layers, prefix) if key in _FOR_EVERY_SOURCE else ():
        if isinstance(source, dict):
            source.pop(key, None)


def _target_sources(layers: Layers[Any], key: str, origin: Origin) -> range:
    """The indices of the sources that a top-level `env` or `serve` key is for. Adds a source if there is none."""
    if not _sources(layers, ()):
        layers.put(("source",), [{}], origin)
    count = len(_sources(layers, ()))
    if count > 1 and (key.startswith("env") or key == "serve.address"):
        raise ConfigError(
            f"{origin.label}: `{key}` needs a single source, and there are {count}. "
            f"Set it in a [[source]] block, or number the source, as in --source.0.{key}..."
        )
    return range(count)
