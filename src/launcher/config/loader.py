"""Builds the config of `eval`, `sft` and `evaluate` from variables, a resumed run's saved config, files and flags."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from evalstream.config.eval import LAUNCH_KEYS
from evalstream.errors import ConfigError
from evalstream.store.folder import RunFolder
from evalstream.system.files import safe_name
from evalstream.system.nested import merge
from launcher.config.arguments import Arguments, Flag
from launcher.config.checked_config import Launch
from launcher.config.counts import drop_other_count, drop_other_counts
from launcher.config.env_vars import read_variables, warn_of_unknown_variables
from launcher.config.keys import lookup, nest
from launcher.config.layers import Layer, Layers, Origin, read_layer
from launcher.config.saved.eval import SavedConfig, load_saved
from launcher.config.saved.secrets import check_restored
from launcher.config.saved.sft import check_revealed, load_config
from launcher.config.source_keys import choose_sources, drop_overrides, overridden_flags, place_key, sources_in
from launcher.config.syntax import EVAL, SFT, Syntax
from launcher.config.variants import Variant, lay_variant, read_variants
from launcher.console.text import say

_KEYWORDS = Origin("evaluate()")
_FOLDER_KEYS = {"output_dir", "run", *LAUNCH_KEYS}
_CREDENTIALS = ("api_key_var", "headers", "headers_from_env")
_FOR_EVERY_SOURCE = ("num_examples", "select.limit", "group_size")  # a flag for one overrides the sources' values


def _endpoint_in(clients: list[dict[str, Any]]) -> Any:
    """The base URL that these `client` tables give, or else the provider."""
    return next((client[key] for key in ("base_url", "provider") for client in clients if client.get(key)), None)


class Loader:
    """Reads the variables and files of one launch, and lays them under its flags."""

    def __init__(self, syntax: Syntax, arguments: Arguments) -> None:
        self._syntax = syntax
        self._arguments = arguments
        self._variables = [self._placed(layer) for layer in read_variables(syntax)]
        self._files = [self._placed(read_layer(path)) for path in arguments.files]
        self.paths = list(dict.fromkeys(path.expanduser().absolute() for path in arguments.files))
        """The config files, those of a resumed run's earlier attempts first."""
        self._said: set[str] = set()
        warn_of_unknown_variables(syntax)
        self._warn(self._replaced_values())

    def output_dir(self) -> Path:
        """Where the run's folder will be, which is known before the config is complete."""
        if folder := self._resumed_by_path():
            return folder.path.parent
        return self._last_path("output_dir") or Path("outputs").absolute()

    def load_eval(self, command: list[str]) -> Launch:
        return self._launch(self._stack_all(), command)

    def take_variants(self) -> list[Variant]:
        """Remove the --sweep flags and the [[variant]] blocks, and return the variants that they describe."""
        sweeps = [flag for flag in self._arguments.flags if flag.key == "sweep"]
        self._arguments.take("sweep")
        blocks = [
            Layer({"variant": table.pop("variant")}, origin) for table, origin in self._files if "variant" in table
        ]
        return read_variants(blocks[-1] if blocks else None, sweeps)

    def load_variant(self, variant: Variant, command: list[str]) -> Launch:
        return self._launch(self._stack_new(variant), command)

    def load_resumed(self, folder: RunFolder, saved: SavedConfig, command: list[str]) -> Launch:
        return self._launch(self._resume(folder, saved), command)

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
        layers = self._stack_all()
        if layers.data.keys() <= layers.model.model_fields.keys():
            if not layers.get(("trainer",)):
                raise ConfigError("nothing to train. Give a config with a [trainer] block, as in `sft @ my.toml`.")
            if not layers.get(("eval", "source")) and not layers.get(("eval", "env")):
                raise ConfigError("nothing to evaluate the checkpoints on; add an [[eval.source]] with env.taskset.id")
        return layers

    def resumed_folder(self) -> RunFolder | None:
        """The folder whose saved config is used: that of --resume PATH, or of run.name if no config is given."""
        if folder := self._resumed_by_path():
            return folder
        given, prefix = self._probe(), self._syntax.prefix
        resume, name = given.get((*prefix, "resume")), given.get((*prefix, "run", "name"))
        has_config = given.get(("trainer" if self._syntax is SFT else "source",))
        if resume and str(resume).lower() != "false" and isinstance(name, str) and not has_config:
            return RunFolder(self.output_dir() / safe_name(name))
        return None

    def _launch(self, layers: Layers[Any], command: list[str]) -> Launch:
        if "source" not in layers.data and layers.data.keys() <= layers.model.model_fields.keys():
            raise ConfigError(
                "nothing to evaluate. Name a taskset, as in `eval gsm8k`, or a config, as in `eval @ my.toml`."
            )
        config = layers.validate()
        self._warn(overridden_flags(layers, self._syntax, self._arguments.flags))
        return Launch(config, layers, command, self.paths, names_sources=bool(self._arguments.words))

    def _warn(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            self._say_once(f"warning: {warning}")

    def _say_once(self, line: str) -> None:
        if line not in self._said:  # a sweep stacks the layers once for each variant
            self._said.add(line)
            say(line)

    def _replaced_values(self) -> Iterator[str]:
        """Where the last of several values wins, and the user probably meant all of them."""
        at = (*self._syntax.prefix, "source")
        with_sources = [origin.label for table, origin in self._files if lookup(table, at)]
        for earlier, later in itertools.pairwise(dict.fromkeys(with_sources)):
            yield f"the sources of {later} replace those of {earlier}; to run both, list them in one file"
        models = list(dict.fromkeys(str(flag.value) for flag in self._arguments.flags if flag.key == "model"))
        if len(models) > 1:
            advice = f"; to evaluate each, give --sweep model={','.join(models)}" if self._syntax is EVAL else ""
            yield f"several models are named, and only the last is used{advice}"

    def _locating_variables(self) -> list[Layer]:
        prefix = self._syntax.prefix
        return [layer for layer in self._variables if _FOLDER_KEYS & set(lookup(layer.table, prefix) or ())]

    def _probe(self) -> Layers[Any]:
        """What files and flags give, before it is known whether a saved config lies under them."""
        flags = [flag for flag in self._arguments.flags if not _is_for_a_source(flag)]
        return self._stack(self._locating_variables(), flags)

    def _stack_all(self) -> Layers[Any]:
        if folder := self.resumed_folder():
            return self._resume(folder, load_config(folder) if self._syntax is SFT else load_saved(folder))
        return self._stack_new()

    def _stack_new(self, variant: Variant | None = None) -> Layers[Any]:
        self._withhold_credentials(self._probe().get((*self._syntax.prefix, "client")))
        layers = self._stack(self._variables, self._arguments.flags)
        if variant:
            self._warn(lay_variant(layers, variant, self._arguments.flags))
        check_restored(layers)
        return layers

    def _resume(self, folder: RunFolder, saved: SavedConfig) -> Layers[Any]:
        """Other variables could only fill in keys that the run left at their defaults, and so would change it."""
        variables = self._locating_variables()
        layers = self._stack_on(saved, variables)
        layers.put((*self._syntax.prefix, "resume"), str(folder.path), Origin("--resume"))
        if self._syntax is SFT:
            check_revealed(layers.data)
        if unused := ", ".join(layer.origin.label for layer in self._variables if layer not in variables):
            self._say_once(f"note: the run keeps its saved config, whatever {unused} may say; flags can change it")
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

    def _withhold_credentials(self, given: Any) -> None:
        """Where a file or flag replaces the variables' endpoint, the keys that they give for it do not follow."""
        found = (lookup(layer.table, (*self._syntax.prefix, "client")) for layer in self._variables)
        clients = [client for client in found if isinstance(client, dict)]
        before, now = _endpoint_in(clients), _endpoint_in([given] if isinstance(given, dict) else [])
        if before and now and before != now:
            for client in clients:
                for key in _CREDENTIALS:
                    client.pop(key, None)

    def _placed(self, layer: Layer) -> Layer:
        """The same layer, with each top-level key where the model has it."""
        table: dict[str, Any] = {}
        for key, value in sorted(layer.table.items(), key=lambda item: item[0] == "resume_path"):
            if (key, value) == ("mode", "eval"):  # prime-rl's configs may say so, and it changes nothing
                continue
            path = [key] if "." in key else self._syntax.place("resume" if key == "resume_path" else key)
            table = merge(table, nest(path, value))
        return Layer(table, layer.origin)

    def _given(self) -> list[Layer]:
        return [*self._files, self._placed(Layer(self._arguments.keywords, _KEYWORDS))]

    def _stack_on(self, saved: SavedConfig, variables: list[Layer]) -> Layers[Any]:
        self.paths = list(dict.fromkeys([*saved.files, *self.paths]))
        layers = self._stack(variables, self._arguments.flags, saved)
        check_restored(layers)
        return layers

    def _stack(self, variables: list[Layer], flags: list[Flag], saved: SavedConfig | None = None) -> Layers[Any]:
        """Lay down the variables, a saved config, the files, the keywords, the tasksets' names and the flags."""
        syntax, words = self._syntax, self._arguments.words
        layers = Layers(syntax.model, syntax.refused)
        *files, (keywords, _) = self._given()
        # These are for the source that the taskset's name chooses, so they go on after it, as flags do.
        late = {key: keywords.pop(key) for key in syntax.per_source if key in keywords and words}
        for layer in variables:
            _put_layer(layers, syntax, layer)
        if saved:
            _put_layer(layers, syntax, Layer(saved.table, saved.origin))
            for path, origin in saved.origins.items():
                layers.put(path, layers.get(path), origin)
            layers.shared_seats |= dict.fromkeys(saved.shared_seats, saved.origin)
        for layer in [*files, Layer(keywords, _KEYWORDS)]:
            _put_layer(layers, syntax, layer)
        choose_sources(layers, words)
        for index in range(len(sources_in(layers))):
            for key, value in late.items():
                layers.put(("source", index, key), value, _KEYWORDS)
        for key in () if "source" in keywords else keywords.keys() & _FOR_EVERY_SOURCE:
            drop_overrides(layers, (), (key,))
        if "until" in keywords and not keywords["until"] and "source" not in keywords:
            drop_overrides(layers, (), ("until",))
        for flag in flags:
            _put_flag(layers, syntax, flag)
        return layers


def load_eval(arguments: Arguments, command: list[str]) -> Launch:
    return Loader(EVAL, arguments).load_eval(command)


def _put_layer(layers: Layers[Any], syntax: Syntax, layer: Layer) -> None:
    drop_other_counts(layers, syntax.prefix, layer.table)
    for key, value in sorted(layer.table.items(), key=lambda item: item[0] in syntax.per_source):
        by_key = key in syntax.per_source and isinstance(value, dict) and value
        for parts, inner in [([key, name], inner) for name, inner in value.items()] if by_key else [([key], value)]:
            for path in place_key(layers, syntax, parts, layer.origin):
                layers.put(path, inner, layer.origin)


def _put_flag(layers: Layers[Any], syntax: Syntax, flag: Flag) -> None:
    parts, prefix = syntax.place(flag.key), syntax.prefix
    if flag.key == "inflight" and flag.key in syntax.extra_flags:
        for bound in ("min_inflight", "max_inflight"):
            layers.put_flag(["concurrency", bound], flag)
        return
    for path in place_key(layers, syntax, parts, Origin(flag.spelling)):
        layers.put_flag(path, flag)
        drop_other_count(layers, path)
    key = ".".join(parts).replace("-", "_").removeprefix("".join(f"{part}." for part in prefix))
    if key in _FOR_EVERY_SOURCE or (key == "until" and layers.get((*prefix, key)) is None):
        drop_overrides(layers, prefix, tuple(key.split(".")))
    if key == "concurrency.max_inflight" and layers.base((*prefix, "concurrency", "min_inflight")) != Path():
        # This flag alone can lower a cap whose lower bound comes from a file or an earlier attempt.
        bounds = layers.get((*prefix, "concurrency"))
        with contextlib.suppress(TypeError, ValueError):
            if int(bounds["min_inflight"]) > bounds["max_inflight"]:
                del bounds["min_inflight"]


def _is_for_a_source(flag: Flag) -> bool:
    """Whether the flag changes sources that must come from elsewhere."""
    key = flag.key.removeprefix("eval.")
    return key.startswith(("source.", "env.", "serve.")) and key != "env.taskset.id"
