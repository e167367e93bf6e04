"""Reads the config, chat template and file list of a model folder that transformers saved."""

import hashlib
from pathlib import Path
from typing import Any

import msgspec

from evalstream.errors import ConfigError
from evalstream.system.json_values import loads
from evalstream.system.text import read_text

SMALL_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "model.safetensors.index.json",
)
_FAMILIES = ("llama", "qwen2", "qwen3")
_MAX_CONTEXT = 8192  # prefill memory grows with the square of the prompt's length, and is gigabytes at this one


class ModelInfo(msgspec.Struct, frozen=True):
    """What the server needs besides the weights and the tokenizer. Saved with a conversion, as card.json."""

    root: str
    """Where the weights came from, and which version they are. A resume compares it."""
    template: str | None
    """None for a base model."""
    special_tokens: dict[str, str]
    end_ids: list[int]
    window: int
    sampling: dict[str, float]
    """The defaults in the model's generation_config.json."""


def read_config(folder: Path) -> dict[str, Any]:
    """Read config.json. Raises ConfigError for a feature that the conversion would drop, changing the outputs."""
    if not (config := _read_json(folder / "config.json")):
        adapter = (folder / "adapter_config.json").exists()
        raise ConfigError("it is a LoRA adapter; merge it into its base model" if adapter else "it has no config.json")
    if (family := config.get("model_type")) not in _FAMILIES:
        raise ConfigError(f"its architecture is {family!r}, and only {', '.join(_FAMILIES)} are supported")
    rope = {"rope_theta": config.get("rope_theta", 10_000), **(config.get("rope_parameters") or {})}
    rope |= config.get("rope_scaling") or {}
    rope.setdefault("rope_type", rope.get("type", "default"))
    unsupported = {
        "quantised weights": config.get("quantization_config"),
        "sliding-window attention": config.get("use_sliding_window"),
        "partial rotary embeddings": rope.get("partial_rotary_factor", config.get("partial_rotary_factor", 1)) != 1,
        f"the activation {config.get('hidden_act')!r}": config.get("hidden_act", "silu") != "silu",
        f"the RoPE scaling {rope['rope_type']!r}": rope["rope_type"] not in ("default", "linear", "llama3"),
    }
    for feature, used in unsupported.items():
        if used:
            raise ConfigError(f"it uses {feature}, which is not supported")
    return config | {"rope_parameters": rope}


def weight_files(folder: Path) -> list[str]:
    # As in transformers, a single file wins over an index that an earlier save left behind.
    index = _read_json(folder / "model.safetensors.index.json")
    if not index or (folder / "model.safetensors").exists():
        return ["model.safetensors"]
    return sorted(set(index["weight_map"].values()))


def digest(folder: Path) -> str:
    """Hash the files that decide the model's outputs."""
    whole = hashlib.sha256()
    for name in (*SMALL_FILES, *weight_files(folder)):
        if (folder / name).is_file():
            with (folder / name).open("rb") as file:
                whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()


def read_info(folder: Path, root: str, tokenizer: Any) -> ModelInfo:
    config, generation = read_config(folder), _read_json(folder / "generation_config.json")
    settings = _read_json(folder / "special_tokens_map.json") | _read_json(folder / "tokenizer_config.json")
    named = {name: token.get("content") if isinstance(token, dict) else token for name, token in settings.items()}
    special = {name: token for name, token in named.items() if name.endswith("_token") and isinstance(token, str)}
    ends: set[int | None] = {tokenizer.token_to_id(special.get("eos_token", ""))}
    for given in (config.get("eos_token_id"), generation.get("eos_token_id")):
        ends.update(given if isinstance(given, list) else [given])
    if not (end_ids := sorted(end for end in ends if end is not None)):
        raise ConfigError("it names no end-of-sequence token")
    sampling = {key: generation[key] for key in ("temperature", "top_p", "top_k") if generation.get(key) is not None}
    window = min(config.get("max_position_embeddings") or _MAX_CONTEXT, _MAX_CONTEXT)
    return ModelInfo(root, _read_template(folder), special, end_ids, window, sampling)


def _read_template(folder: Path) -> str | None:
    if (path := folder / "chat_template.jinja").exists():
        return read_text(path)
    template = _read_json(folder / "tokenizer_config.json").get("chat_template")
    if isinstance(template, list):
        template = next((entry["template"] for entry in template if entry["name"] == "default"), None)
    return template if isinstance(template, str) else None


def _read_json(path: Path) -> dict[str, Any]:
    try:
        found = loads(read_text(path))
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise ConfigError(f"its {path.name} is not valid JSON: {error}") from None
    if not isinstance(found, dict):
        raise ConfigError(f"its {path.name} does not hold a JSON object")
    return found
