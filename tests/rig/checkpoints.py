"""Tiny checkpoints, laid out as transformers saves them, for the real embedded server to run."""

import json
from itertools import pairwise

import pytest

pytest.importorskip("ctranslate2", reason="needs the `local` extra")

import numpy
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

VOCABULARY = 264  # 256 bytes, the end token, and padding that the tokenizer does not know
END = 256
TEMPLATE = (
    "{% if messages[0].role == 'assistant' %}{{ raise_exception('the user speaks first') }}{% endif %}"
    "{% for message in messages %}{{ eos_token }}{{ message.content }}{% endfor %}"
)


def tokenizer():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    made = Tokenizer(models.BPE({letter: number for number, letter in enumerate(alphabet)}, []))
    made.pre_tokenizer, made.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    made.add_special_tokens(["<end>"])
    return made


def random_weights(width=64, head=16, biases=False, qk_norm=False, layers=2):
    rng = numpy.random.default_rng(0)
    tensors = {
        name: rng.normal(0, 0.15, (VOCABULARY, width)) for name in ("model.embed_tokens.weight", "lm_head.weight")
    }
    tensors["model.norm.weight"] = rng.normal(1, 0.3, width)
    for at in (f"model.layers.{number}" for number in range(layers)):
        shapes = {"q": (4 * head, width), "k": (2 * head, width), "v": (2 * head, width), "o": (width, 4 * head)}
        for part, shape in shapes.items():
            tensors[f"{at}.self_attn.{part}_proj.weight"] = rng.normal(0, 0.15, shape)
            if biases and part != "o":
                tensors[f"{at}.self_attn.{part}_proj.bias"] = rng.normal(0, 0.5, shape[0])
            if qk_norm and part in "qk":
                tensors[f"{at}.self_attn.{part}_norm.weight"] = rng.normal(1, 0.3, head)
        for part, shape in {"gate": (96, width), "up": (96, width), "down": (width, 96)}.items():
            tensors[f"{at}.mlp.{part}_proj.weight"] = rng.normal(0, 0.15, shape)
        for norm in ("input_layernorm", "post_attention_layernorm"):
            tensors[f"{at}.{norm}.weight"] = rng.normal(1, 0.3, width)
    return tensors


def save(folder, tensors, dtype="float32", shards=1, **config):
    folder.mkdir(parents=True, exist_ok=True)
    defaults = {
        "model_type": "llama",
        "vocab_size": VOCABULARY,
        "hidden_size": tensors["model.embed_tokens.weight"].shape[1],
        "intermediate_size": 96,
        "num_hidden_layers": sum(name.endswith("input_layernorm.weight") for name in tensors),
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "max_position_embeddings": 8192,
    }
    (folder / "config.json").write_text(json.dumps(defaults | config))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": {"content": "<end>"}}))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    tokenizer().save(str(folder / "tokenizer.json"))
    homes = {
        name: f"model-{n % shards}.safetensors" if shards > 1 else "model.safetensors" for n, name in enumerate(tensors)
    }
    for file in set(homes.values()):
        save_file({name: tensors[name].astype(dtype) for name in tensors if homes[name] == file}, folder / file)
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    return folder


def parrot(folder, line):
    """A model that heeds only the last token. After ">" it says `line`, whose bytes must all differ, and ends;
    after "~" it says "~" for ever; after anything else it says digits for ever, the lower the likelier."""
    encode = tokenizer().encode
    tensors = {name: 0 * tensor + ("norm" in name) for name, tensor in random_weights(VOCABULARY, layers=1).items()}
    tensors["model.embed_tokens.weight"] = numpy.eye(VOCABULARY)
    following = tensors["lm_head.weight"]
    following[encode("0123456789").ids] = numpy.linspace(2, 1.95, 10)[:, None]
    for token, then in [*pairwise([*encode(">" + line).ids, END]), encode("~~").ids]:
        following[then, token] = 4
    return save(folder, tensors)
