"""Taking code and JSON out of what models really write."""

import ast
import json
import re
import textwrap
import warnings
from collections.abc import Collection, Iterator
from typing import Any

_FENCE = re.compile(r"^[ \t]*(`{3,}|~{3,})[ \t]*([^`\n]*)$")
_PYTHON = re.compile(r"$|(i?python|py)[\d.]*\b", re.IGNORECASE)
_LOOKS_LIKE_CODE = re.compile(r"(def \w+\(|class \w+[(:]|import \w+|from [\w.]+ import )")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_MOST_TRIES = 50  # bounds the work on a reply that is all fences or braces


def without_reasoning(text: str) -> str:
    """A reply's answer. Reasoning comes first, and some servers swallow its opening tag."""
    opening = re.match(r"\s*<(think|thinking|reasoning)>", text)
    if opening:
        return text.partition(f"</{opening[1]}>")[2]
    # Within a line, the tag is more likely part of a program's string.
    closing = re.search(r"^[ \t]*</think>|</think>(?=\s*$|```|\{)", text, re.MULTILINE)
    return text[closing.end() :] if closing else text


def parse(code: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _tidy(lines: list[str]) -> str:
    return textwrap.dedent("\n".join(lines)).strip("\n").rstrip()


def _blocks(text: str) -> Iterator[tuple[str, str]]:
    """Each fenced block's language and content."""
    lines = text.split("\n")
    fences = [(i, m[1], m[2].strip()) for i, line in enumerate(lines) if (m := _FENCE.match(line))]
    fences, after = fences[: 4 * _MOST_TRIES], -1
    for start, mark, language in fences:
        if start <= after:
            continue
        ends = [i for i, other, info in fences if i > start and not info and other.startswith(mark)]
        after = ends[0] if ends else len(lines)
        content = _tidy(lines[start + 1 : after])
        if _PYTHON.match(language) and (content.count('"""') % 2 or content.count("'''") % 2):
            # The fence that seemed to close it may lie inside a string.
            longer = (i for i in ends[1:6] if parse(_tidy(lines[start + 1 : i])))
            after = next(longer, after)
        yield language, _tidy(lines[start + 1 : after])


def _unfenced(text: str) -> str | None:
    lines = text.split("\n")
    tree = parse(code := _tidy(lines))
    if tree is not None:
        # A lone word or phrase parses too.
        real = (ast.Call, ast.Assign, ast.Import, ast.ImportFrom, *_DEFINITIONS)
        return code if any(isinstance(node, real) for node in ast.walk(tree)) else None
    start = next((i for i, line in enumerate(lines) if _LOOKS_LIKE_CODE.match(line)), None)
    if start is None:
        return None
    ends = [i for i in range(len(lines), start, -1) if i == len(lines) or lines[i][:1].strip()]
    whole = (code for end in ends[:_MOST_TRIES] if parse(code := _tidy(lines[start:end])))
    return next(whole, _tidy(lines[start:]))


def extract_code(reply: str, wanted: Collection[str] = ()) -> str | None:
    """The program in a reply. Among several blocks, one that defines `wanted` names wins."""
    text = without_reasoning(reply.replace("\r\n", "\n"))
    blocks = list(_blocks(text))
    if not blocks or ("```" in text and parse(_tidy(text.split("\n")))):
        return _unfenced(text)
    codes = [(language, code) for language, code in blocks if code and _PYTHON.match(language)]
    if not codes:
        return _unfenced(text.partition("```")[0])

    def merit(index: int) -> tuple[int, ...]:
        language, code = codes[index]
        names = re.findall(r"^(?:async def|def|class) (\w+)", code, re.MULTILINE)
        defines = any(not name.lower().startswith("test") for name in names)
        is_code = bool(language) or _unfenced(code) is not None
        # A later definition corrects an earlier one; a later script only shows the first in use.
        return len(set(names) & set(wanted)), defines, is_code, index if defines else len(code)

    return codes[max(range(len(codes)), key=merit)][1]


def json_values(reply: str) -> Iterator[Any]:
    """The whole reply as JSON, or else each object or array in it."""
    text, decoder, position = without_reasoning(reply).strip(), json.JSONDecoder(strict=False), 0
    for _ in range(_MOST_TRIES):
        try:
            value, end = decoder.raw_decode(text, position)
            if isinstance(value, dict | list) or end == len(text):
                yield value
        except (ValueError, RecursionError):
            end = position + 1
        opening = re.compile(r"[\[{]").search(text, end)
        if opening is None:
            return
        position = opening.start()
