"""Find or download a model's GGUF file. A partial file never gets the final name.

Of a repository's GGUF files, Q4_K_M is preferred, and then Q8_0. A repository without any is
converted if `conversion.py` knows its architecture.
"""

import json
import re
import sys
from pathlib import Path

import filelock
import huggingface_hub as hub
import platformdirs
from huggingface_hub.errors import GatedRepoError, HFValidationError, RepositoryNotFoundError

from branchwise.engine.errors import InputError

_PART = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")


def gguf_file(weights: str) -> Path:
    """Return the file for `weights`: a path, or `OWNER/NAME` with an optional `:QUANTISATION`."""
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
        return _converted(name, files, target)


def _converted(name: str, files: list[str], target: Path) -> Path:
    from branchwise.models.embedded import conversion  # takes seconds, and is needed only once

    config = {}
    if "config.json" in files:
        config = json.loads(Path(hub.hf_hub_download(name, "config.json")).read_bytes())
    if not conversion.is_convertible(config) or "model.safetensors" not in files:
        raise InputError(
            f"{name} holds no GGUF file, and only dense Granite 4 and SmolLM2 weights in one "
            "file can be converted. Name a repository of GGUF files; such names end in -GGUF."
        )
    needed = ["*.json", "*.jinja", "merges.txt", "model.safetensors"]
    source = hub.snapshot_download(name, allow_patterns=needed, ignore_patterns="*/*")
    conversion.convert(Path(source), config, target.with_suffix(".partial"))
    return target.with_suffix(".partial").replace(target)


def choose_gguf(files: list[str], quantisation: str) -> list[str]:
    """Choose one model among a repository's files, and return all of its parts."""
    models = sorted(f for f in files if f.endswith(".gguf") and "mmproj" not in f.lower())
    for wanted in [quantisation] if quantisation else ["q4_k_m", "q8_0", "q4", ""]:
        if chosen := next((f for f in models if wanted.lower() in f.lower()), None):
            return [f for f in models if _PART.sub("", f) == _PART.sub("", chosen)]
    if models:
        raise InputError(f"No GGUF file matches {quantisation!r}. There are: {', '.join(models)}.")
    return []
