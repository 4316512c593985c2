"""Convert a model's safetensors weights to an 8-bit GGUF file.

Four bits are up to twice as fast, but the default model then repairs fewer bugs.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from rich.console import Console
from rich.progress import track
from safetensors import safe_open

# llama.cpp's architecture and pre-tokenizer for each model type that can be converted.
_FAMILIES = {"llama": ("llama", "smollm"), "granitemoehybrid": ("granite", "dbrx")}
_SMOLLM_VOCABULARY = 49152


def is_convertible(config: dict[str, Any]) -> bool:
    if config.get("model_type") == "llama":
        return config.get("vocab_size") == _SMOLLM_VOCABULARY
    dense = "mamba" not in config.get("layer_types", ()) and not config.get("num_local_experts")
    return config.get("model_type") in _FAMILIES and dense


def convert(source: Path, config: dict[str, Any], target: Path) -> None:
    architecture, pre_tokenizer = _FAMILIES[config["model_type"]]
    writer = gguf.GGUFWriter(target, architecture)
    _add_hyperparameters(writer, config)
    _add_tokenizer(writer, source, pre_tokenizer)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    eight_bits = gguf.GGMLQuantizationType.Q8_0
    for key, weight in _tensors(source, config):
        name = names.get_name(key, try_suffixes=(".weight",)) or key
        if weight.ndim == 1:
            writer.add_tensor(name, weight)
        else:
            writer.add_tensor(name, gguf.quantize(weight, eight_bits), raw_dtype=eight_bits)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_hyperparameters(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    if "logits_scaling" in config:
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_embedding_scale(config["embedding_multiplier"])
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(config["logits_scaling"])


def _add_tokenizer(writer: gguf.GGUFWriter, source: Path, pre_tokenizer: str) -> None:
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    added = tokenizer["added_tokens"]
    ids = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in added}
    tokens, special = sorted(ids, key=ids.get), {t["content"] for t in added if t["special"]}
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if t in special else kinds.NORMAL for t in tokens])
    vocabulary = gguf.SpecialVocab(source, load_merges=True)
    vocabulary.add_special_token["bos"] = False
    vocabulary.add_to_gguf(writer)


def _tensors(source: Path, config: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield weights under Llama's names, with the rotary halves interleaved for llama.cpp."""
    with safe_open(source / "model.safetensors", "numpy") as weights:
        for key in track(weights.keys(), "Converting", console=Console(stderr=True)):
            weight = weights.get_tensor(key).astype(np.float32)
            if "q_proj" in key or "k_proj" in key:
                heads = config["num_attention_heads" if "q_proj" in key else "num_key_value_heads"]
                halves = weight.reshape(heads, 2, -1, weight.shape[1])
                yield key, halves.swapaxes(1, 2).reshape(weight.shape)
            elif "shared_mlp.input_linear" in key:
                for part, half in zip(("gate_proj", "up_proj"), np.split(weight, 2), strict=True):
                    yield key.replace("shared_mlp.input_linear", f"mlp.{part}"), half
            else:
                yield key.replace("shared_mlp.output_linear", "mlp.down_proj"), weight
