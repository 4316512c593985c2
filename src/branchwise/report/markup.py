"""Write GitHub's Markdown in which the given text stays text."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence

from branchwise.engine.text import clip
from branchwise.models.fences import fenced

_MAX_LINE, _MAX_CELL, _MAX_BLOCK = 2000, 200, 2500  # characters
_CODE_SPAN = re.compile(r"(?<!`)`([^`]+)`(?!`)")
# GitHub finds mentions, references and addresses after it has rendered the text, so a backslash
# does not stop them. It leaves code alone.
_ACTIVE = re.compile(r"(?i)[@`]|#\d|://|www\.|\bGH-\d|(?<![\w:]):[\w+-]+:")
_SYNTAX = re.compile(r"[\\*\[\]~$]|(?<![^\W_])_|_(?![^\W_])|&(?=#?\w+;)")
_BLOCK_START = re.compile(r"^(?:\d+(?=[.)](?: |$))|(?=[#>]|[+=-]+(?: |$)))")


class Markup:
    def __init__(self, rewrite: Callable[[str], str]) -> None:
        """Every text goes through `rewrite` first."""
        self._rewrite = rewrite

    def line(self, text: str, limit: int = _MAX_LINE) -> str:
        """Format text as one line. Of its own Markdown, only the code spans are kept."""
        text = " ".join(self._rewrite(text).split())
        text = text if len(text) <= limit else f"{text[: limit - 1]}…"
        runs = itertools.groupby((piece for piece in _pieces(text) if piece[1]), lambda p: p[0])
        joined = ((is_code, "".join(part for _, part in run)) for is_code, run in runs)
        line = "".join(_span(part) if is_code else _escaped(part) for is_code, part in joined)
        return _BLOCK_START.sub(r"\g<0>\\", line)

    def item(self, text: str, label: str = "") -> str:
        return f"- **{self.line(label)}:** {self.line(text)}" if label else f"- {self.line(text)}"

    def block(self, text: str) -> str:
        return fenced(clip(self._rewrite(text).strip("\n"), _MAX_BLOCK), "text")

    def table(self, rows: Sequence[Sequence[str]]) -> list[str]:
        """Format rows, of which the first holds the headings and comes with its rule."""
        lines = [f"| {' | '.join(map(self._cell, row))} |" for row in rows]
        return [f"{lines[0]}\n|{' --- |' * len(rows[0])}", *lines[1:]] if lines else []

    def _cell(self, text: str) -> str:
        # Parsers disagree on a backslash before a bar, so a space parts them.
        return self.line(text.replace("\\|", "\\ |"), _MAX_CELL).replace("|", "\\|")


def _pieces(text: str) -> Iterator[tuple[bool, str]]:
    """Split text into pieces, each with whether it must be set as code."""
    for place, part in enumerate(_CODE_SPAN.split(text)):
        if place % 2:
            yield True, part
        elif _ACTIVE.search(part):
            for word in re.split(r"( )", part):
                core = word.rstrip(".,;!?") if _ACTIVE.search(word) else ""
                yield from ((True, core), (False, word.removeprefix(core)))
        else:
            yield False, part


def _span(code: str) -> str:
    longest = max(map(len, re.findall(r"`+", code)), default=0)
    mark, gap = "`" * (longest + 1), " " * bool(longest)
    return f"{mark}{gap}{code}{gap}{mark}"


def _escaped(text: str) -> str:
    return _SYNTAX.sub(r"\\\g<0>", text).replace("<", "&lt;")
