"""Find a file's functions and blocks by indentation, in any language and without parsing it."""

import re
from collections.abc import Iterator

from branchwise.edits import languages
from branchwise.edits.document import Document

_CLOSER = re.compile(r"\s*([)\]}]|end\b|\{\s*$)")
_CONTAINER = re.compile(r"\s*(\w+ )*(class|namespace|impl|trait|mod|module|object)\b")
_PYTHON_FUNCTION = re.compile(r"\s*(async )?def ")


def indentation(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


class Source:
    """Hold one source file. Line numbers count from 0."""

    def __init__(self, path: str, content: bytes) -> None:
        self.path, self.content, self.language = path, content, languages.of(path)
        self.lines = Document(content).lines

    @property
    def is_python(self) -> bool:
        return self.language is languages.PYTHON

    def is_code(self, line: int) -> bool:
        """Check whether a line holds more than a comment or brackets."""
        tokens = self.language.tokens(self.lines[line]) if 0 <= line < len(self.lines) else []
        return any(token[0].isalnum() or token[0] in "_'\"" for token in tokens)

    def function_around(self, line: int) -> range:
        """Return the outermost function around a line, or the whole file if there is none."""
        for header in reversed([line, *self._headers(line)]):
            text = self.lines[header]
            if self.is_python and not _PYTHON_FUNCTION.match(text):
                continue
            if not _CONTAINER.match(text) and self._end(header, line) > header + 1:
                return range(header, self._end(header, line))
        return range(len(self.lines))

    def block_end(self, line: int) -> int:
        """Return the number of the first line after the block that holds `line`."""
        end, depth = line + 1, self._depth(line)
        for number in filter(self._has_text, range(line + 1, len(self.lines))):
            if self._depth(number) < depth:
                break
            end = number + 1
        return end

    def spliced(self, start: int, end: int, lines: list[str]) -> bytes:
        document = Document(self.content)
        document.splice(start, end, lines)
        return document.content()

    def _headers(self, line: int) -> Iterator[int]:
        """Yield the first line of each block around `line`, from the innermost outwards."""
        depth = self._depth(line)
        for number in filter(self._has_text, reversed(range(line))):
            if self._depth(number) < depth and not _CLOSER.match(self.lines[number]):
                depth = self._depth(number)
                yield number

    def _end(self, header: int, inner: int) -> int:
        end = inner + 1
        for number in filter(self._has_text, range(inner + 1, len(self.lines))):
            is_outside = self._depth(number) <= self._depth(header)
            if is_outside and not _CLOSER.match(self.lines[number]):
                break
            end = number + 1
        return end

    def _has_text(self, line: int) -> bool:
        return bool(self.language.tokens(self.lines[line]))

    def _depth(self, line: int) -> int:
        return len(indentation(self.lines[line]))
