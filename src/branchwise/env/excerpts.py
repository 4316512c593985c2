"""Shorten a command's output for a prompt, keeping the parts that explain a failure."""

import re

from branchwise.engine.text import clip, without_escapes

MAX_FAILURES = 3  # failed tests that are shown in full
_MAX_OUTPUT, _MAX_DETAIL, _MAX_LINE = 3500, 1800, 300
_BEFORE, _AFTER, _LAST = 2, 14, 6  # lines kept around a failure, and at the end
_FAILURE = re.compile(r"(?i)\b(fail(ed|ures?|s)?|not ok|panicked|traceback|fatal)\b|error\b|✖|✗")
# A passing test is dropped even if its name has a word like "error".
_PASSED = re.compile(r"(?i)^\s*(ok |✔|✓|# subtest)|\b(ok|passed!?)\s*$")
_NOT_A_FAILURE = re.compile(r"(?i)\b0 (fail|error)\w*|(fail|error)\w*:? +0\b|-W[\w=-]*")
# A compiler's warning, with the code that it quotes.
_WARNING = re.compile(
    r"(?m)^(\S+ (warning|note): |warning: |\S+ In function ).*\n( *(\d* *\||-->|= |\.\.\.).*\n)*"
)
_LIBRARY_FRAME = re.compile(r"(node:[\w/]+|node_modules/\S+):\d+:\d+\)?( \{)?$")


def of_failure(detail: str) -> str:
    """Shorten the report of one failed test."""
    return clip("\n".join(_lines(without_escapes(detail))), _MAX_DETAIL)


def of_output(output: str) -> str:
    """Return short output whole. Of long output, keep the first failures and the last lines."""
    if len(output) <= _MAX_OUTPUT:
        return output.strip()
    lines = [line for line in _lines(without_warnings(output)) if not _PASSED.search(line)]
    kept, budget = set(range(len(lines))[-_LAST:]), _MAX_OUTPUT
    for number, line in enumerate(lines):
        if budget > 0 and _FAILURE.search(_NOT_A_FAILURE.sub("", line)):
            around = set(range(max(0, number - _BEFORE), min(len(lines), number + _AFTER))) - kept
            kept |= around
            budget -= sum(len(lines[i]) + 1 for i in around)
    if budget == _MAX_OUTPUT:
        return clip(output.strip(), _MAX_OUTPUT)
    gaps = {i: "[...]\n" for i in kept if i and i - 1 not in kept}
    return "\n".join(gaps.get(i, "") + lines[i] for i in sorted(kept))


def without_warnings(output: str) -> str:
    return _WARNING.sub("", output)


def _lines(text: str) -> list[str]:
    lines = (line[:_MAX_LINE].rstrip() for line in text.split("\n"))
    return [line for line in lines if line.strip(" _^~") and not _LIBRARY_FRAME.search(line)]
