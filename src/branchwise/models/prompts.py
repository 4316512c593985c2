"""Render prompt templates. A file in the user's prompt folder overrides one of the same name."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from branchwise.engine import text
from branchwise.engine.errors import InputError
from branchwise.models.fences import fenced


class Prompts:
    """Render the Jinja templates of `packages` by name."""

    def __init__(self, packages: Sequence[str], overrides: Path | None = None) -> None:
        loaders: list[jinja2.BaseLoader] = list(map(jinja2.PackageLoader, packages))
        if overrides is not None:
            if not overrides.is_dir():
                raise InputError(f"The prompt folder {overrides} does not exist. Check --prompts.")
            loaders.insert(0, jinja2.FileSystemLoader(overrides, encoding="utf-8-sig"))
        self._templates = jinja2.Environment(
            loader=jinja2.ChoiceLoader(loaders),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.filters["clip"] = text.clip
        self._templates.filters["fenced"] = fenced

    def __call__(self, name: str, **variables: Any) -> str:
        try:
            return self._templates.get_template(f"{name}.j2").render(variables).strip()
        except (jinja2.TemplateError, UnicodeDecodeError) as error:
            raise InputError(
                f"The prompt {name}.j2 is broken: {error}. It can use: {', '.join(variables)}."
            ) from None
