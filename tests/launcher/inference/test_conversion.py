import hashlib
import json
import tempfile

import pytest

from rig.checkpoints import numpy, parrot, random_weights, save  # isort: skip  (it skips these tests if it must)

from evalstream.errors import ConfigError
from launcher.inference import precision
from launcher.inference.model_cache import open_folder, open_model
from launcher.inference.template import ChatTemplate


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    return tmp_path / "tmp"


def reference_logits(tensors, tokens, head, theta):
    """The architecture from its definition, in float64."""

    def norm(x, name):
        return x / numpy.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * tensors[f"{name}.weight"]

    def linear(x, name):
        return x @ tensors[f"{name}.weight"].T + tensors.get(f"{name}.bias", 0)

    def heads(x, at, part):
        x = linear(x, f"{at}.{part}_proj").reshape(len(tokens), -1, head).swapaxes(0, 1)
        x = norm(x, f"{at}.{part}_norm") if f"{at}.{part}_norm.weight" in tensors else x
        if part != "v":
            angles = numpy.outer(range(len(tokens)), theta ** -(numpy.arange(0, head, 2) / head))
            turned = (x[..., : head // 2] + 1j * x[..., head // 2 :]) * numpy.exp(1j * angles)
            x = numpy.concatenate([turned.real, turned.imag], -1)
        return x.repeat(4 // len(x), 0)

    x = tensors["model.embed_tokens.weight"][tokens]
    for at in ("model.layers.0", "model.layers.1"):
        q, k, v = (heads(norm(x, f"{at}.input_layernorm"), f"{at}.self_attn", part) for part in "qkv")
        weights = numpy.tril(numpy.exp(q @ k.swapaxes(1, 2) / head**0.5))
        mixed = (weights / weights.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(len(tokens), -1)
        x = x + linear(mixed, f"{at}.self_attn.o_proj")
        h = norm(x, f"{at}.post_attention_layernorm")
        gate = linear(h, f"{at}.mlp.gate_proj")
        x = x + linear(gate / (1 + numpy.exp(-gate)) * linear(h, f"{at}.mlp.up_proj"), f"{at}.mlp.down_proj")
    return norm(x, "model.norm") @ tensors.get("lm_head.weight", tensors["model.embed_tokens.weight"]).T


@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ({}, {"rope_theta": 50, "dtype": "bfloat16", "tie_word_embeddings": True}),
        ({}, {"rope_parameters": {"rope_type": "default", "rope_theta": 50}, "shards": 3}),
        ({"biases": True}, {"model_type": "qwen2", "rope_theta": 50, "dtype": "float16"}),
        ({"qk_norm": True, "head": 32}, {"model_type": "qwen3", "rope_theta": 50, "head_dim": 32}),
    ],
    ids=["llama-bf16-tied", "transformers-5-sharded", "qwen2", "qwen3"],
)
def test_a_converted_model_computes_what_the_original_does(tmp_path, shape, layout):
    tensors, tokens, head = random_weights(**shape), list(range(3, 250, 7)), shape.get("head", 16)
    if layout.get("tie_word_embeddings"):
        del tensors["lm_head.weight"]
    model = open_folder(str(save(tmp_path / "model", tensors, **layout)))
    logits = numpy.array(model._generator.forward_batch([tokens]))[0]
    tensors = {name: tensor.astype(layout.get("dtype", "float32")).astype(float) for name, tensor in tensors.items()}
    assert abs(logits - reference_logits(tensors, tokens, head, 50)).max() < 1e-3
    assert abs(logits - reference_logits(tensors, tokens, head, 10_000)).mean() > 0.2, "the bound must tell them apart"


def test_int8_is_trusted_exactly_where_it_gives_the_right_logits(tmp_path, monkeypatch):
    tensors, tokens = random_weights(), list(range(3, 250, 7))
    monkeypatch.setattr("launcher.inference.convert.choose_precision", lambda parameters: "int8")
    model = open_folder(str(save(tmp_path / "model", tensors, rope_theta=50)))
    error = abs(numpy.array(model._generator.forward_batch([tokens]))[0] - reference_logits(tensors, tokens, 16, 50))
    assert model.precision == "int8"
    assert precision.int8_is_correct() == (error.mean() < 0.1)


@pytest.mark.parametrize(
    ("short_by", "int8_is_correct", "chosen"), [(0, True, "int8"), (1, True, "float32"), (0, False, "float32")]
)
def test_only_a_large_model_is_quantised_and_only_where_int8_is_correct(
    tmp_path, monkeypatch, short_by, int8_is_correct, chosen
):
    tensors = random_weights()
    monkeypatch.setattr(precision, "_MIN_INT8_PARAMETERS", sum(tensor.size for tensor in tensors.values()) + short_by)
    monkeypatch.setattr(precision, "int8_is_correct", lambda: int8_is_correct)
    assert open_folder(str(save(tmp_path / "model", tensors, shards=2))).precision == chosen


def test_a_cached_int8_conversion_is_not_taken_for_float32_but_its_commit_is_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("launcher.inference.hub.download", lambda *given: pytest.fail("the snapshot is cached"))
    for commit in ("0" * 40, "a" * 40, "f" * 40):
        save(tmp_path / "hub/models--acme--tiny/snapshots" / commit, random_weights())
    released = tmp_path / f"cache/evalstream/models/acme-tiny-{hashlib.sha256(b'acme/tiny').hexdigest()[:8]}.v1"
    released.mkdir(parents=True)
    (released / "card.json").write_text(json.dumps({"root": "acme/tiny@aaaaaaaaaaaa"}))
    monkeypatch.setattr(precision, "_MIN_INT8_PARAMETERS", 1)
    for correct, chosen in ((True, "int8"), (False, "float32")):  # two machines that share the cache
        monkeypatch.setattr(precision, "int8_is_correct", lambda correct=correct: correct)
        model = open_model("acme/tiny", print)
        assert (model.info.root, model.precision) == ("acme/tiny@aaaaaaaaaaaa", chosen)


def cut(path):
    path.write_bytes(path.read_bytes()[:-20])


def resave(change=None, **config):
    return lambda folder: save(folder, random_weights() | (change or {}), **config)


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (resave(model_type="gpt2"), "architecture is 'gpt2'"),
        (resave(quantization_config={"quant_method": "awq"}), "quantised"),
        (resave(rope_scaling={"type": "yarn", "factor": 4}), "RoPE scaling 'yarn'"),
        (resave(num_hidden_layers=3), "lack model.layers.2"),
        (resave(num_hidden_layers=1), "hold model.layers.1"),
        (resave(num_key_value_heads=4), "k_proj.weight has the shape"),
        (resave({"model.norm.weight": numpy.full(64, numpy.nan)}), "model.norm.weight holds NaN"),
        (lambda folder: cut(folder / "model.safetensors"), "cannot be converted"),
        (lambda folder: cut(folder / "config.json"), "config.json is not valid JSON"),
        (lambda folder: cut(folder / "chat_template.jinja"), "chat template is broken"),
        (lambda folder: (folder / "model.safetensors").unlink(), "no model.safetensors"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "no tokenizer.json"),
        (lambda folder: (folder / "config.json").rename(folder / "adapter_config.json"), "LoRA adapter"),
    ],
)
def test_a_folder_that_would_give_wrong_replies_is_refused_with_the_cause(tmp_path, scratch, damage, said):
    folder = save(tmp_path / "model", random_weights())
    damage(folder)
    with pytest.raises(ConfigError, match=said):
        open_folder(str(folder))
    assert not list(scratch.iterdir())


def test_a_folder_is_known_by_its_contents_and_read_however_it_was_saved(tmp_path):
    folder = tmp_path / "model"
    first, again, other = (open_folder(str(parrot(folder, line))).info.root for line in ("A", "A", "B"))
    assert first == again != other
    (folder / "chat_template.jinja").unlink()
    settings = {"eos_token": "<end>", "chat_template": [{"name": "default", "template": "é"}]}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, ensure_ascii=False), encoding="utf-16")
    assert open_folder(str(folder)).template.render([], {}) == "é"


def test_a_template_has_what_transformers_gives_it_and_no_way_out():
    source = "{{ bos_token }}\n  {%- generation %}\n{{ messages | tojson }}{% endgeneration -%}\n {{ thinking }}"
    rendered = ChatTemplate(source, {"bos_token": "<s>"}).render([{"content": "<é>"}], {"thinking": 1})
    assert rendered == '<s>[{"content": "<é>"}]1'
    with pytest.raises(Exception, match="unsafe"):
        ChatTemplate("{{ messages.__class__.__mro__ }}", {}).render([], {})
