"""Converts a transformers checkpoint to CTranslate2's format, without torch."""

import math
import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (registers bfloat16 with numpy)
import msgspec
import numpy
from ctranslate2.specs import Activation, RotaryScalingType, TransformerDecoderModelSpec
from safetensors import safe_open
from tokenizers import Tokenizer

from evalstream.errors import ConfigError
from launcher.inference.checkpoint import read_config, read_info, weight_files
from launcher.inference.precision import choose_precision
from launcher.inference.template import ChatTemplate


def convert(source: Path, target: Path, root: str) -> None:
    """Convert the checkpoint in `source` into the empty folder `target`. Raises ConfigError."""
    config = read_config(source)
    for name in ("tokenizer.json", *weight_files(source)):
        if not (source / name).is_file():
            raise ConfigError(f"it has no {name}")
    info = read_info(source, root, Tokenizer.from_file(str(source / "tokenizer.json")))
    if info.template is not None:
        ChatTemplate(info.template, info.special_tokens)
    with ExitStack() as stack:
        files = [stack.enter_context(safe_open(source / name, "numpy")) for name in weight_files(source)]
        tensors = _Tensors(files)
        spec = _build_spec(config, tensors)
    # CTranslate2 takes tokens as strings. Each token's string is its id, so only the tokenizer deals with text.
    spec.register_vocabulary([str(number) for number in range(spec.get_vocabulary_size())])
    spec.config.bos_token = spec.config.eos_token = spec.config.unk_token = str(info.end_ids[0])
    spec.config.layer_norm_epsilon = config.get("rms_norm_eps", 1e-6)
    spec.validate()
    spec.optimize(choose_precision(tensors.parameters))
    spec.save(str(target))
    shutil.copyfile(source / "tokenizer.json", target / "tokenizer.json")
    (target / "card.json").write_bytes(msgspec.json.encode(info))


class _Tensors:
    """A checkpoint's tensors. Each is taken once, so that those left over can be reported."""

    def __init__(self, files: list[Any]) -> None:
        self.unused = {name: file for file in files for name in file.keys()}  # noqa: SIM118  (not iterable)
        self.parameters = sum(math.prod(file.get_slice(name).get_shape()) for name, file in self.unused.items())

    def take(self, name: str, *shape: int) -> Any:
        if name not in self.unused:
            raise ConfigError(f"its weights lack {name}")
        tensor = self.unused.pop(name).get_tensor(name).astype(numpy.float32)
        # CTranslate2 checks neither: a wrong shape crashes it, and NaN gives meaningless replies with no error.
        if tensor.shape != shape:
            raise ConfigError(f"its {name} has the shape {tensor.shape}, where config.json implies {shape}")
        if not numpy.isfinite(tensor).all():
            raise ConfigError(f"its {name} holds NaN or infinity")
        return tensor

    def fill(self, linear: Any, inputs: int, outputs: dict[str, int]) -> None:
        """Set `linear` to the named projections, concatenated. `outputs` gives each one's output size."""
        linear.weight = numpy.concatenate([self.take(f"{name}.weight", size, inputs) for name, size in outputs.items()])
        if any(f"{name}.bias" in self.unused for name in outputs):
            linear.bias = numpy.concatenate([self.take(f"{name}.bias", size) for name, size in outputs.items()])


def _build_spec(config: dict[str, Any], tensors: _Tensors) -> Any:
    width, inner, heads = config["hidden_size"], config["intermediate_size"], config["num_attention_heads"]
    kv_heads, head = config.get("num_key_value_heads") or heads, config.get("head_dim") or width // heads
    rope, qk_norm = config["rope_parameters"], config["model_type"] == "qwen3"
    scaling = {"linear": RotaryScalingType.Linear, "llama3": RotaryScalingType.Llama3}.get(rope["rope_type"])
    spec = TransformerDecoderModelSpec.from_config(
        config["num_hidden_layers"],
        heads,
        num_heads_kv=None if kv_heads == heads else kv_heads,
        head_dim=head,
        qk_norm=qk_norm,
        rms_norm=True,
        ffn_glu=True,
        activation=Activation.SWISH,
        rotary_dim=head,
        rotary_interleave=False,
        rotary_base=rope["rope_theta"],
        rotary_scaling_type=scaling,
        rotary_scaling_factor=rope.get("factor", 1),
        original_max_position_embeddings=rope.get("original_max_position_embeddings", 0),
    )
    decoder = spec.decoder
    decoder.scale_embeddings = False
    decoder.embeddings.weight = tensors.take("model.embed_tokens.weight", config["vocab_size"], width)
    if config.get("tie_word_embeddings") and "lm_head.weight" not in tensors.unused:
        decoder.projection.weight = decoder.embeddings.weight
    else:
        tensors.fill(decoder.projection, width, {"lm_head": config["vocab_size"]})
    decoder.layer_norm.gamma = tensors.take("model.norm.weight", width)
    for number, layer in enumerate(decoder.layer):
        at, attention = f"model.layers.{number}", layer.self_attention
        attention.layer_norm.gamma = tensors.take(f"{at}.input_layernorm.weight", width)
        sizes = {"q": heads * head, "k": kv_heads * head, "v": kv_heads * head}
        tensors.fill(attention.linear[0], width, {f"{at}.self_attn.{part}_proj": size for part, size in sizes.items()})
        tensors.fill(attention.linear[1], heads * head, {f"{at}.self_attn.o_proj": width})
        if qk_norm:
            attention.q_norm.gamma = tensors.take(f"{at}.self_attn.q_norm.weight", head)
            attention.k_norm.gamma = tensors.take(f"{at}.self_attn.k_norm.weight", head)
        if rope["rope_type"] == "llama3":
            attention.rotary_low_freq_factor = float(rope["low_freq_factor"])
            attention.rotary_high_freq_factor = float(rope["high_freq_factor"])
        layer.ffn.layer_norm.gamma = tensors.take(f"{at}.post_attention_layernorm.weight", width)
        tensors.fill(layer.ffn.linear_0, width, {f"{at}.mlp.gate_proj": inner})
        tensors.fill(layer.ffn.linear_0_noact, width, {f"{at}.mlp.up_proj": inner})
        tensors.fill(layer.ffn.linear_1, inner, {f"{at}.mlp.down_proj": width})
    for name in tensors.unused:
        if not name.endswith("inv_freq"):  # old checkpoints saved this buffer, which follows from the config
            raise ConfigError(f"its weights hold {name}, for which config.json has no place")
    return spec
