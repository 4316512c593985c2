"""Load the page's templates, in which a run's text stays text."""

import functools
import json
from typing import Any

import jinja2
from markupsafe import escape

from branchwise.engine.masking import masked
from branchwise.engine.text import printable
from branchwise.report.rows import fitted


def macros(name: str) -> Any:
    return templates().get_template(name).module


@functools.cache
def templates() -> jinja2.Environment:
    """Load the templates. Every value that is not `Markup` is masked, then escaped."""
    loaded = jinja2.Environment(
        loader=jinja2.PackageLoader("branchwise.report", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: masked(printable(fitted(value))) if type(value) is str else value,
    )
    # As JSON, since a browser changes the line endings in HTML.
    loaded.filters["exact"] = lambda text, is_code: escape(json.dumps(masked(text, is_code)))
    loaded.filters["shown"] = lambda text, is_code: escape(printable(fitted(text, is_code)))
    return loaded
