"""Reduce GitHub's Markdown to the text that a reader of the page can see.

The text is rendered as the page is, and only what lies between the tags is kept. That drops HTML
comments, attributes, link targets and an image's description, but keeps all of them within code.
"""

import html
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from branchwise.engine.text import printable
from branchwise.models.fences import fenced

if TYPE_CHECKING:
    from markdown_it.token import Token

_SHOWN_AS = {
    "image": "[image]",
    "paragraph_close": "\n\n",
    "heading_close": "\n\n",
    "hardbreak": "\n",
    "tr_close": "|\n",
    "th_open": "| ",
    "td_open": "| ",
}
# The "tagfilter" rule of GitHub Flavored Markdown.
_TAG_SHOWN_AS_TEXT = re.compile(
    r"(?i)<(?=/?(?:title|textarea|style|xmp|iframe|noembed|noframes|script|plaintext)\b)"
)
# As in a browser, one that is never closed hides all the rest. `html.parser` raises on some.
_TAG = re.compile(
    r"""<!--.*?(?:-->|\Z)|<(?:[!?]|/(?![a-z]))[^>]*>?"""
    r"""|</?(?P<name>[a-z][^\s/>]*)(?:=\s*(?:"[^"]*"?|'[^']*'?|[^\s>]*)|[^>])*>?""",
    re.DOTALL | re.IGNORECASE,
)
_ENTITY = re.compile(r"&#?\w{1,32};")
_VARIATION_SELECTOR = re.compile("[\ufe00-\ufe0f\U000e0100-\U000e01ef]")


def visible(markdown: str) -> str:
    from markdown_it import MarkdownIt  # Every `solve` imports this module, and few need it.

    # Without the rule `newline`, code that was pasted with no fence keeps its indentation.
    tokens = MarkdownIt("commonmark").enable("table").disable("newline").parse(markdown)
    text = _TAG.sub(_in_place_of, "".join(_as_html(tokens)))
    return without_invisible(_ENTITY.sub(lambda found: html.unescape(found[0]), text)).strip()


def _in_place_of(tag: re.Match[str]) -> str:
    return {"br": "\n", "img": "[image]"}.get((tag["name"] or "").lower(), "")


def without_invisible(text: str) -> str:
    """Remove the characters that take no room on a page, and escape control characters."""
    shown = "".join(letter for letter in text if unicodedata.category(letter) != "Cf")
    return printable(_VARIATION_SELECTOR.sub("", shown))


def _as_html(tokens: "Sequence[Token]") -> Iterator[str]:
    for token in tokens:
        if token.type == "inline":
            yield from _as_html(token.children or ())
        elif token.type in ("html_block", "html_inline"):
            yield _TAG_SHOWN_AS_TEXT.sub("&lt;", token.content)
        else:
            yield html.escape(_as_text(token))


def _as_text(token: "Token") -> str:
    """Spell a token with its markup, since the bold text in `__init__.py` is part of a name."""
    if token.type in ("fence", "code_block"):
        return fenced(token.content.rstrip("\n")) + "\n\n"
    if token.type == "code_inline":
        return f"{token.markup}{token.content}{token.markup}"
    if token.type in ("heading_open", "list_item_open", "blockquote_open"):
        return f"{token.info}{token.markup} "
    if token.tag in ("em", "strong"):
        return token.markup
    return _SHOWN_AS.get(token.type, token.content)
