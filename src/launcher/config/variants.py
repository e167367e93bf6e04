"""The variants of a sweep, from `[[variant]]` blocks and `--sweep` flags, and how one is laid over the config."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from evalstream.config.eval import LAUNCH_KEYS
from evalstream.errors import ConfigError
from evalstream.system.files import safe_name
from evalstream.system.json_values import digest
from launcher.config.arguments import Flag
from launcher.config.counts import drop_other_count
from launcher.config.keys import KeyPath, lookup
from launcher.config.layers import Layer, Layers, Origin
from launcher.config.source_keys import drop_overrides, place_key
from launcher.config.syntax import EVAL
from orchestrator.client.secrets import public_url
from orchestrator.models.seats import not_inherited

_WHOLE_SWEEP = {"run", "output_dir", "budget", "variant", "sweep", *LAUNCH_KEYS}
_LONGEST_VALUE = 40  # characters of a value in a variant's name
_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|.', re.DOTALL)


class Setting(NamedTuple):
    key: tuple[str, ...]
    value: Any
    """A file's value, or a `Flag` whose text is yet to be read."""
    origin: Origin


class Variant(NamedTuple):
    name: str
    """Also its folder's."""
    settings: list[Setting]


def read_variants(blocks: Layer | None, sweeps: Sequence[Flag]) -> list[Variant]:
    """Every combination of one block, and one value of each flag. Empty if there are neither."""
    axes = [_read_blocks(blocks)] if blocks else []
    swept = [_read_sweep(flag) for flag in sweeps]
    for key, axis in itertools.groupby(sorted(axis[0].settings[0].key for axis in swept)):
        if len(list(axis)) > 1:
            raise ConfigError(f"--sweep: {'.'.join(key)} is swept twice; list all of its values in one flag")
    variants = [
        Variant(safe_name("--".join(one.name for one in chosen)), [each for one in chosen for each in one.settings])
        for chosen in (itertools.product(*axes, *swept) if axes or swept else ())
    ]
    seen = set()
    for variant in variants:
        if variant.name.lower() in seen:  # some file systems ignore case
            raise ConfigError(f"two variants are named {variant.name!r}; each needs a folder of its own")
        seen.add(variant.name.lower())
        for key, _, origin in variant.settings:
            if key[0] in _WHOLE_SWEEP:
                raise ConfigError(f"{origin.label}: `{key[0]}` is for the whole sweep, and cannot vary")
    return variants


def lay_variant(layers: Layers[Any], variant: Variant, flags: Sequence[Flag]) -> Iterator[str]:
    """Set the variant's keys over all others, for every source. Yields a warning for each of `flags` that it undoes."""
    dropped: list[KeyPath] = [("client", key) for key in _not_inherited(variant, layers.data)]
    for path in dropped:
        layers.remove(path)
    for setting in variant.settings:
        drop_overrides(layers, (), setting.key)
        for path in place_key(layers, EVAL, setting.key, setting.origin, every_source=True):
            _put(layers, path, setting)
            drop_other_count(layers, path)
    for flag in flags:
        parts = tuple(flag.key.replace("-", "_").split("."))
        if any(parts == setting.key for setting in variant.settings):
            yield f"{flag.spelling} does not apply to the variants that set their own {flag.key}"
        elif parts[:2] in dropped:
            yield f"{flag.spelling} does not apply to the variants that name their own endpoint or model"


def _not_inherited(variant: Variant, run: dict[str, Any]) -> set[str]:
    """The keys of the run's client that are for another endpoint or model than the variant's."""
    own = Layers(EVAL.model)
    for setting in variant.settings:
        if setting.key[0] in ("model", "client"):
            _put(own, setting.key, setting)
    # What a config gives without naming an endpoint or a model can only be meant for the ones that are swept.
    swept = any(key == ("client", "base_url") and isinstance(value, Flag) for key, value, _ in variant.settings)
    if swept and not (lookup(run, ["client", "base_url"]) or lookup(run, ["client", "provider"])):
        return set()
    return not_inherited(own.data, {"model": own.data.get("model"), **run})


def _put(layers: Layers[Any], path: KeyPath, setting: Setting) -> None:
    if isinstance(setting.value, Flag):
        layers.put_flag(path, setting.value)
    else:
        layers.put(path, setting.value, setting.origin)


def _read_blocks(layer: Layer) -> list[Variant]:
    blocks, (label, base) = layer.table["variant"], (layer.origin.label, layer.origin.base)
    if not (isinstance(blocks, list) and all(isinstance(block, dict) for block in blocks)):
        raise ConfigError(f"{label}: variant should be a list of tables; write [[variant]]")
    variants = []
    for index, block in enumerate(blocks):
        if not isinstance(name := block.get("name"), str) or not name:
            raise ConfigError(f"{label}: variant[{index}] needs a `name`, as text")
        origin = Origin(f"{label}: variant {name!r}", base)
        keys = {key: value for key, value in block.items() if key != "name"}
        variants.append(Variant(name, [Setting(key, value, origin) for key, value in _leaves(keys)]))
    return variants


def _leaves(table: dict[str, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in table.items():
        yield from _leaves(value, (*path, key)) if isinstance(value, dict) and value else [((*path, key), value)]


def _read_sweep(flag: Flag) -> list[Variant]:
    key, _, listed = str(flag.value).partition("=")
    values = _split_values(listed)
    if not key or not all(values):
        raise ConfigError("--sweep takes a key and its values, as in --sweep sampling.temperature=0,0.6")
    if len(set(values)) < len(values):
        raise ConfigError(f"--sweep {key}: a value is listed twice")
    parts, spelling = key.split("."), f"--sweep {key}"
    # Names that the user chose, such as a source's or a header's, keep their hyphens.
    chosen = next((at + 1 for at, part in enumerate(parts) if part in ("source", "headers", "extra_body")), len(parts))
    path = (*(part.replace("-", "_") for part in parts[:chosen]), *parts[chosen:])
    return [
        Variant(name, [Setting(path, Flag(spelling, key, value), Origin(spelling))])
        for name, value in zip(_name_values(path, values), values, strict=True)
    ]


def _split_values(text: str) -> list[str]:
    """Split at the commas that are outside brackets and double quotes. Quotes around a whole value are removed."""
    values, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token in "[{") - (token in "]}" and depth > 0)
        if token == "," and not depth:
            values.append("")
        else:
            values[-1] += token
    values = [value.strip(" ") for value in values]
    return [value[1:-1].replace('\\"', '"') if value[1:] and _TOKEN.fullmatch(value) else value for value in values]


def _name_values(key: tuple[str, ...], values: list[str]) -> list[str]:
    """Short names that tell the values apart, and hold no secret."""
    label = "" if key == ("model",) else f"{key[-2]}-" if key[-1] in ("model", "id") else f"{key[-1]}-"
    if "headers" in key or "client" in key[-1:]:
        shown = [""] * len(values)
    elif key[-1] == "base_url":
        shown = [public_url(value).partition("//")[2] if value.startswith("http") else "" for value in values]
    else:
        shown = [value.rstrip("/") for value in values]
    tails = [text.rpartition("/")[2] for text in shown] if key[-1] in ("model", "id", "path") else shown
    for texts in (tails, shown):
        names = [safe_name(label + text[:_LONGEST_VALUE]).rstrip("-") for text in texts]
        if all(names) and len({name.lower() for name in names}) == len(names):
            return names
    return [f"{name}-{digest(value)[:6]}".lstrip("-") for name, value in zip(names, values, strict=True)]
