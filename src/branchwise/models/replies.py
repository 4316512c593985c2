"""Extract code and JSON from a model's reply, despite prose, reasoning and broken fences."""

import ast
import json
import re
import textwrap
import warnings
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

from branchwise.models import fences

_REASONING = re.compile(
    r"(?is)\s*(?:<(think|thinking|thought|reasoning)>.*?(?:</\1>|\Z)"
    r"|\[(think|thinking)\].*?(?:\[/\2\]|\Z))"
)
# Within a line, a tag is more likely part of a program's string.
_END_TAG = r"(?:</think(?:ing)?>|\[/THINK\])"
_END_OF_REASONING = re.compile(rf"(?m)^[ \t]*{_END_TAG}|{_END_TAG}(?=[ \t\r]*$|\s*```|\{{)")
_PYTHON = re.compile(r"$|(i?python|py)[\d.]*\b", re.IGNORECASE)
_LOOKS_LIKE_CODE = re.compile(r"(def \w+\(|class \w+[(:]|import \w+|from [\w.]+ import )")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_MAX_TRIES = 50  # bounds the work on a reply that is all fences or braces


def without_reasoning(text: str) -> str:
    """Remove the reasoning from the start of a reply. Some servers drop its opening tag."""
    position = 0
    while reasoning := _REASONING.match(text, position):
        position = reasoning.end()
    if position or not _END_OF_REASONING.search(text):
        return text[position:]
    lines = text.split("\n")
    code = {i for f in fences.find(lines) if _is_balanced(f) for i in range(f.start + 1, f.end - 1)}
    for closing in islice(_END_OF_REASONING.finditer(text), _MAX_TRIES):
        if text.count("\n", 0, closing.start()) not in code:
            return text[closing.end() :]
    return text


def _is_balanced(fence: fences.Fence) -> bool:
    """Reject a fence that the reasoning left open, which seems to hold the answer's start."""
    return fence.closed and sum("```" in line for line in fence.lines) % 2 == 0


def before_the_cut(reply: str) -> str:
    """Return a truncated reply up to the end of its last closed fence."""
    lines = fences.split(without_reasoning(reply))
    return "\n".join(lines[: max((f.end for f in fences.find(lines) if f.closed), default=0)])


def parse(code: str) -> ast.Module | None:
    """Parse Python source. Return None if it is invalid."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _dedent(lines: list[str]) -> str:
    return textwrap.dedent("\n".join(lines)).strip("\n").rstrip()


def _unfenced(text: str) -> str | None:
    """Return the Python code in text that has no fences, if there is any."""
    lines = text.split("\n")
    tree = parse(code := _dedent(lines))
    if tree is not None:
        # A lone word or phrase parses too.
        code_nodes = (ast.Call, ast.Assign, ast.Import, ast.ImportFrom, *_DEFINITIONS)
        return code if any(isinstance(node, code_nodes) for node in ast.walk(tree)) else None
    start = next((i for i, line in enumerate(lines) if _LOOKS_LIKE_CODE.match(line)), None)
    if start is None:
        return None
    ends = [i for i in range(len(lines), start, -1) if i == len(lines) or lines[i][:1].strip()]
    valid = (code for end in ends[:_MAX_TRIES] if parse(code := _dedent(lines[start:end])))
    return next(valid, _dedent(lines[start:]))


def extract_code(reply: str, wanted: Collection[str] = ()) -> str | None:
    """Return the program in a reply. Of several blocks, prefer one that defines `wanted` names."""
    text = without_reasoning(reply.replace("\r\n", "\n"))
    blocks = [(f.info, _dedent(f.lines)) for f in islice(fences.find(text.split("\n")), _MAX_TRIES)]
    if not blocks or ("```" in text and parse(_dedent(text.split("\n")))):
        return _unfenced(text)
    codes = [(language, code) for language, code in blocks if code and _PYTHON.match(language)]
    if not codes:
        return _unfenced(text.partition("```")[0])

    def rank(index: int) -> tuple[int, ...]:
        language, code = codes[index]
        names = re.findall(r"^(?:async def|def|class) (\w+)", code, re.MULTILINE)
        defines = any(not name.lower().startswith("test") for name in names)
        is_code = bool(language) or _unfenced(code) is not None
        # A later definition corrects an earlier one, but a later script is only a usage example.
        return len(set(names) & set(wanted)), defines, is_code, index if defines else len(code)

    return codes[max(range(len(codes)), key=rank)][1]


def json_values(reply: str) -> Iterator[Any]:
    """Yield the whole reply as JSON, or else each JSON object or array in it."""
    text, decoder, position = without_reasoning(reply).strip(), json.JSONDecoder(strict=False), 0
    for _ in range(_MAX_TRIES):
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
