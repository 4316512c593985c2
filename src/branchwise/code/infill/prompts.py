"""What the model sees around a hole: the function and its description, however large the file."""

from branchwise.code.infill.holes import Cut
from branchwise.code.infill.source import Source
from branchwise.engine.text import clip
from branchwise.models.request import Request, prompted

_MOST_DESCRIPTION, _MOST_HEAD, _MOST_LINE = 1200, 1200, 300  # characters
_BEFORE, _AFTER = 30, 12  # lines; up to twice as many are shown before the hole
_TEMPERATURES = (0.7, 1.0, 1.2)  # for the first asking of a hole, the second, and the rest


def request(cut: Cut, task: str, count: int) -> Request:
    source, line = cut.source, cut.hole.line
    function = source.function_around(line - 1 if cut.hole.kind == "gap" else line)
    after = source.lines[cut.end : min(function.stop, cut.end + _AFTER)]
    start = _description(source, task, function) + _text(_before(source, function, line))
    is_block, size = cut.hole.kind == "rest", len("".join(line.strip() for line in cut.old))
    tokens = min(160, (48 if is_block else 24) + size // 3)
    return Request(
        prompted(start + cut.kept), suffix="\n" + _text(after), count=count, shared=len(start),
        least=count * tokens // 2, most=count * tokens, stop=None if is_block else "\n",
        temperature=_TEMPERATURES[min(cut.earlier, len(_TEMPERATURES) - 1)],
    )  # fmt: skip


def _before(source: Source, function: range, line: int) -> list[str]:
    """It starts at the same place for neighbouring holes, so that the server reads it once."""
    skipped = max(0, (line - function.start) // _BEFORE - 1) * _BEFORE
    if skipped:
        return [source.lines[function.start], *source.lines[function.start + skipped : line]]
    is_near_the_top = len("".join(source.lines[: function.start])) <= _MOST_HEAD
    return source.lines[0 if is_near_the_top else function.start : line]


def _description(source: Source, task: str, function: range) -> str:
    """The task as a comment, unless the function has it already."""
    there = {line.strip() for line in source.lines[: function.stop]}
    lines = [line.strip() for line in clip(task, _MOST_DESCRIPTION).split("\n") if line.strip()]
    mark = next((m for m in ("#", "//", "--") if source.language.remark(f"{m} a")), None)
    if mark is None or there.issuperset(lines):
        return ""
    return _text([f"{mark} {line}" for line in lines if line not in there and line != '"""'])


def _text(lines: list[str]) -> str:
    return "".join(f"{line[:_MOST_LINE]}\n" for line in lines)
