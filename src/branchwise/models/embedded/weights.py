"""From a hub name to a GGUF file on disk. Only a whole file ever gets its final name."""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import gguf
import huggingface_hub as hub
import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
import platformdirs
from huggingface_hub.errors import GatedRepoError, HFValidationError, RepositoryNotFoundError
from rich.console import Console
from rich.progress import track
from safetensors import safe_open

from branchwise.engine.errors import InputError

# The families that we convert: llama.cpp's architecture and pre-tokenizer, by model type.
_FAMILIES = {"llama": ("llama", "smollm"), "granitemoehybrid": ("granite", "dbrx")}
_SMOLLM_VOCABULARY = 49152
_PART = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")


def gguf_file(weights: str) -> Path:
    """`weights` is a file, or `OWNER/NAME` with an optional `:QUANTISATION`."""
    if Path(weights).is_absolute():
        return Path(weights)
    folder = platformdirs.user_cache_path("branchwise", ensure_exists=True)
    target = folder / (re.sub(r"[^\w.-]", "--", weights) + ".gguf")
    pointer = target.with_suffix(".path")  # to a file in the hub's cache, for use offline
    with filelock.FileLock(target.with_suffix(".lock")):
        if pointer.exists() and Path(pointer.read_text()).is_file():
            return Path(pointer.read_text())
        if target.exists():
            return target
        name, _, quantisation = weights.partition(":")
        try:
            files = hub.list_repo_files(name)
        except (RepositoryNotFoundError, GatedRepoError, HFValidationError):
            raise InputError(
                f"The hub has no open model {name!r}. Check the name (local/OWNER/NAME), or set "
                "HF_TOKEN if the model is gated."
            ) from None
        print(f"Downloading {name}. This happens once.", file=sys.stderr)
        if parts := choose_gguf(files, quantisation):
            path = [hub.hf_hub_download(name, part) for part in parts][0]  # noqa: RUF015
            pointer.write_text(path)
            return Path(path)
        config = {}
        if "config.json" in files:
            config = json.loads(Path(hub.hf_hub_download(name, "config.json")).read_bytes())
        if not _convertible(config) or "model.safetensors" not in files:
            raise InputError(
                f"{name} holds no GGUF file, and only dense Granite 4 and SmolLM2 weights in one "
                "file can be converted. Name a repository of GGUF files; such names end in -GGUF."
            )
        needed = ["*.json", "*.jinja", "merges.txt", "model.safetensors"]
        source = hub.snapshot_download(name, allow_patterns=needed, ignore_patterns="*/*")
        _convert(Path(source), config, target.with_suffix(".partial"))
        return target.with_suffix(".partial").replace(target)


def choose_gguf(files: list[str], quantisation: str) -> list[str]:
    """The parts of one model among a repository's files."""
    models = sorted(f for f in files if f.endswith(".gguf") and "mmproj" not in f.lower())
    for wanted in [quantisation] if quantisation else ["q4_k_m", "q8_0", "q4", ""]:
        if chosen := next((f for f in models if wanted.lower() in f.lower()), None):
            return [f for f in models if _PART.sub("", f) == _PART.sub("", chosen)]
    if models:
        raise InputError(f"No GGUF file matches {quantisation!r}. There are: {', '.join(models)}.")
    return []


def _convertible(config: dict[str, Any]) -> bool:
    if config.get("model_type") == "llama":
        return config.get("vocab_size") == _SMOLLM_VOCABULARY
    dense = "mamba" not in config.get("layer_types", ()) and not config.get("num_local_experts")
    return config.get("model_type") in _FAMILIES and dense


def _convert(source: Path, config: dict[str, Any], target: Path) -> None:
    architecture, pre_tokenizer = _FAMILIES[config["model_type"]]
    writer = gguf.GGUFWriter(target, architecture)
    _describe(writer, config)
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


def _describe(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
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
    """Weights under Llama's names, with the rotary halves interleaved as llama.cpp reads them."""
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
