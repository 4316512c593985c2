"""The parts of a command's output that are worth a model's tokens."""

import re

from branchwise.engine.text import clip, without_escapes

MOST_FAILURES = 3  # that are shown in full
_MOST_OUTPUT, _MOST_DETAIL, _MOST_LINE = 3500, 1800, 300
_BEFORE, _AFTER, _LAST = 2, 14, 6  # lines around one that tells of a failure, and at the end
_TROUBLE = re.compile(r"(?i)\b(fail(ed|ures?|s)?|not ok|panicked|traceback|fatal)\b|error\b|✖|✗")
_A_PASS = re.compile(r"(?i)^\s*(ok |✔|✓|# subtest)|\b(ok|passed!?)\s*$")  # whatever its name
_NO_TROUBLE = re.compile(r"(?i)\b0 (fail|error)\w*|(fail|error)\w*:? +0\b|-W[\w=-]*")
# A compiler's, with the code that it quotes:
_WARNING = re.compile(
    r"(?m)^(\S+ (warning|note): |warning: |\S+ In function ).*\n( *(\d* *\||-->|= |\.\.\.).*\n)*"
)
_FOREIGN_FRAME = re.compile(r"(node:[\w/]+|node_modules/\S+):\d+:\d+\)?( \{)?$")


def of_failure(detail: str) -> str:
    return clip("\n".join(_lines(without_escapes(detail))), _MOST_DETAIL)


def of_output(output: str) -> str:
    """All of it if it is short. Otherwise the first stretches that tell of trouble, and the end."""
    if len(output) <= _MOST_OUTPUT:
        return output.strip()
    lines = [line for line in _lines(_WARNING.sub("", output)) if not _A_PASS.search(line)]
    kept, room = set(range(len(lines))[-_LAST:]), _MOST_OUTPUT
    for number, line in enumerate(lines):
        if room > 0 and _TROUBLE.search(_NO_TROUBLE.sub("", line)):
            around = set(range(max(0, number - _BEFORE), min(len(lines), number + _AFTER))) - kept
            kept, room = kept | around, room - sum(len(lines[i]) + 1 for i in around)
    if room == _MOST_OUTPUT:
        return clip(output.strip(), _MOST_OUTPUT)
    gaps = {i: "[...]\n" for i in kept if i and i - 1 not in kept}
    return "\n".join(gaps.get(i, "") + lines[i] for i in sorted(kept))


def _lines(text: str) -> list[str]:
    lines = (line[:_MOST_LINE].rstrip() for line in text.split("\n"))
    return [line for line in lines if line.strip(" _^~") and not _FOREIGN_FRAME.search(line)]
