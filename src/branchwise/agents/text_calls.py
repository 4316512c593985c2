"""Read the tool calls that a model wrote as text, because its server did not parse them.

Each model family has markup of its own. All of them give a tool's name, and then its arguments as
JSON, as tagged values or as Python keywords. So the search is for the names of the offered tools,
and the markup around them hardly matters.
"""

import ast
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, islice
from typing import Any, NamedTuple

from branchwise.engine.text import clip
from branchwise.models import fences
from branchwise.models.replies import parse
from branchwise.models.request import Tool

_MAX_TRIES = 200  # bounds the work on a reply that is all braces or names
_DECODER = json.JSONDecoder(strict=False)
_NAME_KEYS = ("name", "tool", "tool_name", "function", "action")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input", "action_input")
_CALL_LANGUAGES = re.compile(r"|json\w*|xml|tool\w*")
_EDIT_BLOCK = re.compile(r"(?ms)^<{5,} ?SEARCH.*?^>{5,} ?REPLACE")
_MARKUP = re.compile(
    r"<[|\uff5c]*(\w+[:|\uff5c]+)?(tools?[_▁ ]?(call|use|prefix)|function(=|_call)|invoke |"
    r"python_tag|TOOL_?CALL|START_ACTION)|\[TOOL_\w+\]|\bto=(functions\.|\w+ *<)|✿FUNCTION✿|"
    r"default_api[.:]|(?m:^[ \t]*```tool|^Action Input:)"
)
# What may stand before a tool's name: the start of a line, a tag, or a word that announces a call.
_BEFORE_NAME = (
    r"""(?:^|[<>\[\],]\s*|\{"|\b(?:functions\.|default_api[.:]|call:|to=|function=|name=["']?)"""
    r"|(?:Action|✿): *)"
)
# What may stand between the name and its JSON: tags, a call's number, a fence, or a parenthesis.
_BEFORE_JSON = re.compile(
    r"""(?:[\s:>("']|\d++|<[^<>\n]*>|\[[A-Z_]+\]\w*+|```|json|Action Input|✿ARGS✿){0,20}?(?=\{)"""
)
_TAGGED_VALUES = [
    re.compile(rf"(?s)[^<]{{0,40}}?{tags}")
    for tags in (
        r"""<[^<>/]*parameter(?:=| name=)["']?(\w+)[^<>]*>(.*?)</[^<>]*parameter>(?=\s*(?:<|\Z))""",
        r"<arg_key>(\w+)</arg_key>\s*<arg_value>(.*?)</arg_value>",
        r"""(\w+):<(?:\|"\||escape)>(.*?)<(?:\|"\||escape)>""",
        r"<(\w+)>(.*?)</\1>",
    )
]


class TextCall(NamedTuple):
    start: int
    end: int
    name: str
    arguments: dict[str, Any]
    is_plain: bool  # it is hardly anything but a call, even with no markup around it


def find(text: str, tools: Sequence[Tool], needs_markup: bool) -> list[TextCall]:
    """List the calls in a reply, except those that are only quoted in code or in an edit.

    Without markup before it, a call might be an example. It then counts only in JSON's plainest
    form or on a line of its own, and not at all for a model that `needs_markup`.
    """
    parameters = {tool["name"]: tool["parameters"]["properties"].keys() for tool in tools}
    quoted, calls = _quoted_spans(text), list[TextCall]()
    marked = _first_markup(text, quoted)
    for call in sorted([*_objects(text), *_after_names(text, parameters)], key=lambda c: c.start):
        is_marked = marked is not None and marked < call.end
        has_parameter = call.arguments.keys() & parameters.get(call.name, set[str]())
        is_meant = is_marked or (not needs_markup and call.is_plain)
        # A call of a tool that does not exist is kept too, so that the model is told so.
        is_call = has_parameter or (call.is_plain and call.name not in parameters and is_marked)
        is_apart = not calls or call.start >= calls[-1].end
        if is_meant and is_call and is_apart and not any(call.start in span for span in quoted):
            calls.append(call)
    return calls


def has_markup(text: str) -> bool:
    """Tell whether a reply tries to call a tool, whether or not the call can be read."""
    return _first_markup(text, _quoted_spans(text)) is not None


def _first_markup(text: str, quoted: Sequence[range]) -> int | None:
    starts = (match.start() for match in islice(_MARKUP.finditer(text), _MAX_TRIES))
    return next((start for start in starts if not any(start in span for span in quoted)), None)


def words_before(text: str, call: TextCall) -> str:
    """Return what the model said before its first call and that call's markup."""
    markup = _MARKUP.search(text, 0, call.start)
    words = text[: markup.start() if markup else call.start]
    return re.sub(r"(```\w*|[\s\[<])*\Z", "", clip(words, 2000))


def _quoted_spans(text: str) -> list[range]:
    """Find the edit blocks, the inline code, and the fenced blocks that hold code or a file."""
    lines = text.split("\n")
    offsets = [0, *accumulate(len(line) + 1 for line in lines)]
    spans = [range(*match.span()) for match in _EDIT_BLOCK.finditer(text)]
    spans += [range(*match.span()) for match in re.finditer(r"(?<!`)`[^`\n]+`(?!`)", text)]
    for fence in islice(fences.find(lines), _MAX_TRIES):
        title = lines[fence.start - 1] if fence.start else ""
        is_file = re.fullmatch(r"\W*[\w/.-]+\.\w+\W*", title)
        if is_file or not _CALL_LANGUAGES.fullmatch(fence.language):
            spans.append(range(offsets[fence.start], offsets[fence.end]))
    return spans


def _objects(text: str) -> Iterator[TextCall]:
    """Yield each JSON object that holds both a name and arguments."""
    for brace in islice(re.finditer(r"\{(?=\s*[\"'])", text), _MAX_TRIES):
        found, end = _object_at(text, brace.start())
        name = next(filter(None, map(found.get, _NAME_KEYS)), None)
        arguments = next(filter(None, map(found.get, _ARGUMENT_KEYS)), found)
        if isinstance(arguments, str):
            arguments, _ = _object_at(arguments, 0)
        if isinstance(name, str) and isinstance(arguments, dict):
            name, is_plain = name.removeprefix("functions."), arguments is not found
            yield TextCall(brace.start(), end, name, arguments, is_plain)


def _after_names(text: str, names: Iterable[str]) -> Iterator[TextCall]:
    """Yield each tool's name that has arguments after it."""
    pattern = rf"(?m){_BEFORE_NAME}({'|'.join(map(re.escape, names))})\b"
    for match in islice(re.finditer(pattern, text), _MAX_TRIES):
        readings = (read(text, match.end()) for read in (_json, _keywords, _tagged))
        if found := next((reading for reading in readings if reading[0]), None):
            before = text[: match.start(1)]
            is_plain = before.rpartition("\n")[2] in ("", "<", "[") and before.count("```") % 2 == 0
            yield TextCall(match.start(1), found[1], match[1], found[0], is_plain)


def _object_at(text: str, start: int) -> tuple[dict[str, Any], int]:
    try:
        value, end = _DECODER.raw_decode(text, start)
    except (ValueError, RecursionError):
        return {}, start
    return value if isinstance(value, dict) else {}, end


def _json(text: str, start: int) -> tuple[dict[str, Any], int]:
    between = _BEFORE_JSON.match(text, start)
    return _object_at(text, between.end()) if between else ({}, start)


def _keywords(text: str, start: int) -> tuple[dict[str, Any], int]:
    """Read arguments such as `(path="a.py", start=3)`."""
    ends = re.compile(r"\)").finditer(text, start) if text.startswith("(", start) else ()
    for end in (match.end() for match in islice(ends, _MAX_TRIES)):
        if tree := parse(f"f{text[start:end]}"):
            keywords = (node for node in ast.walk(tree) if isinstance(node, ast.keyword))
            given = {str(each.arg): getattr(each.value, "value", None) for each in keywords}
            return {name: v for name, v in given.items() if isinstance(v, str | int)}, end
    return {}, start


def _tagged(text: str, start: int) -> tuple[dict[str, Any], int]:
    """Read arguments such as `<parameter=path>a.py</parameter>`."""
    arguments: dict[str, Any] = {}
    for pattern in _TAGGED_VALUES:
        while match := pattern.match(text, start):
            name, value, start = match[1], match[2], match.end()
            # Tags on lines of their own add a line break at each end of the value.
            arguments[name] = value[1:].removesuffix("\n") if value.startswith("\n") else value
        if arguments:
            break
    return arguments, start
