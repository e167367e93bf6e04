"""llama.cpp's server on SmolLM2-135M: a real server that speaks Chat Completions, Responses and Anthropic Messages."""

import contextlib
import json
import re
import subprocess
from pathlib import Path

from rig.workspace import wait_until

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def write_gguf(path):
    """Convert the model, which the first run on a machine downloads, to llama.cpp's format."""
    import gguf
    import ml_dtypes  # noqa: F401  (teaches numpy the checkpoint's bfloat16)
    from huggingface_hub import snapshot_download
    from safetensors.numpy import load_file

    folder = Path(snapshot_download(MODEL, allow_patterns=["config.json", "tokenizer*.json", "model.safetensors"]))
    config, tokenizer, template = (
        json.loads((folder / f"{name}.json").read_bytes()) for name in ("config", "tokenizer", "tokenizer_config")
    )
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(template["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, weights in load_file(folder / "model.safetensors").items():
        if heads := rotated.get(name.split(".")[-2]):  # llama.cpp rotates adjacent rows, and not a head's two halves
            weights = weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        weights = weights.astype("float16" if weights.ndim == 2 else "float32")
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextlib.contextmanager
def llama_server(program, folder):
    """Give the server's base URL. With one slot and no prompt cache, equal prompts get equal replies."""
    model, log = folder / "smol.gguf", folder / "llama.log"
    write_gguf(model)
    flags = "--host 127.0.0.1 --port 0 --offline --ctx-size 512 --threads 1"
    flags += " --parallel 1 --no-cache-prompt --cache-ram 0"
    with log.open("wb") as output, subprocess.Popen(
        [program, "--model", model, "--alias", "smol", *flags.split()], stdout=output, stderr=output
    ) as server:  # fmt: skip

        def address():
            assert server.poll() is None, log.read_text(errors="replace")
            return re.search(r"listening on (http://127\.0\.0\.1:\d+)", log.read_text(errors="replace"))

        try:
            yield wait_until(address)[1] + "/v1"
        finally:
            server.kill()
            model.unlink()
