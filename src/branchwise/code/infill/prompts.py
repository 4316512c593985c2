"""Build the fill-in-the-middle request for a hole, from the task and the enclosing function."""

from branchwise.code.infill.holes import Cut
from branchwise.code.infill.source import Source
from branchwise.engine.text import clip
from branchwise.models.request import Request, prompted

_MAX_DESCRIPTION, _MAX_HEAD, _MAX_LINE = 1200, 1200, 300  # characters
_BEFORE, _AFTER = 30, 12  # lines; up to twice as many are shown before the hole
_TEMPERATURES = (0.7, 1.0, 1.2)  # for a hole's first request, its second, and the later ones


def request(cut: Cut, task: str, count: int) -> Request:
    """Ask for `count` fillings. The prompt stays small however large the file is."""
    source, line = cut.source, cut.hole.line
    function = source.function_around(line - 1 if cut.hole.kind == "gap" else line)
    after = source.lines[cut.end : min(function.stop, cut.end + _AFTER)]
    start = _description(source, task, function) + _text(_before(source, function, line))
    is_block, size = cut.hole.kind == "rest", len("".join(line.strip() for line in cut.old))
    tokens = min(160, (48 if is_block else 24) + size // 3)
    return Request(
        prompted(start + cut.kept), suffix="\n" + _text(after), count=count, shared=len(start),
        min_answer=count * tokens // 2, max_answer=count * tokens, stop=None if is_block else "\n",
        temperature=_TEMPERATURES[min(cut.times_asked, len(_TEMPERATURES) - 1)],
    )  # fmt: skip


def _before(source: Source, function: range, line: int) -> list[str]:
    """Return the lines before the hole. Nearby holes share a start, which the server can cache."""
    skipped = max(0, (line - function.start) // _BEFORE - 1) * _BEFORE
    if skipped:
        return [source.lines[function.start], *source.lines[function.start + skipped : line]]
    is_near_the_top = len("".join(source.lines[: function.start])) <= _MAX_HEAD
    return source.lines[0 if is_near_the_top else function.start : line]


def _description(source: Source, task: str, function: range) -> str:
    """Format the task as a comment, leaving out lines that the code already has."""
    existing = {line.strip() for line in source.lines[: function.stop]}
    lines = [line.strip() for line in clip(task, _MAX_DESCRIPTION).split("\n") if line.strip()]
    marker = next((m for m in ("#", "//", "--") if source.language.remark(f"{m} a")), None)
    if marker is None or existing.issuperset(lines):
        return ""
    return _text([f"{marker} {line}" for line in lines if line not in existing and line != '"""'])


def _text(lines: list[str]) -> str:
    return "".join(f"{line[:_MAX_LINE]}\n" for line in lines)
