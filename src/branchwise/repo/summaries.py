"""Write a change's summary and commit message, from an agent's reply or else from the diff."""

import re
import textwrap
from collections.abc import Collection, Mapping, Sequence

from branchwise.engine.text import clip, one_line, printable
from branchwise.repo import git
from branchwise.repo.git.repository import Repository

_WIDTH, _MAX_SUMMARY, _MAX_NAMED = 72, 2000, 3
_CODE = re.compile(r"(?ms)^ *(?:<{5,} *SEARCH.*?^ *>{5,}[^\n]*|(`{3,}|~{3,}).*?(?:^ *\1|\Z))")
_BARE_DIFF = re.compile(
    r"(?m)^(?:diff --git |--- .*\n\+\+\+ |\*\*\* Begin Patch).*"
    r"(?:\n(?:[-+ @*\\]|(?:diff|index|new|old|deleted|rename|similarity) |$).*)*"
)
_PREAMBLE = re.compile(r"(?i)^(?:(?:done|ok|sure|summary)[.:!,\n][\s*-]*)?(?:I(?: have|'ve)? )?")
_SENTENCE_END = re.compile(r"(?<!\.\w)[.!](?:\s|$)|:?\n")
_SHARE = re.compile(r" \[([^][]*gain[^][]*)\]$")  # of the gain, after a change's summary
_CAUSE = re.compile(
    r"(?im)(?:^[ #*_-]*|(?<=[.!]) +\**)(?:root )?cause\**:[\s*]*"
    r"(.+?(?:\n(?![\n*-]).+?)*)(?= \[[^][]*gain[^][]*\]$|\n[\n*-]|\s*\Z)"
)
_DEFINITION = re.compile(
    r"^\s*(?:(?:async|pub|export) +)*(?:def|class|fn|func|function|struct) +(\w+)|^\w[^=(]*?(\w+)\("
)


def usable(reply: str) -> str:
    """Return a reply as a summary, or an empty string if it is as short as "Done."."""
    return clip(reply.strip(), _MAX_SUMMARY) if len(reply.split()) >= 3 else ""


def without_code(reply: str) -> str:
    return _BARE_DIFF.sub("", _CODE.sub("", reply))


def with_share(change: str) -> tuple[str, str]:
    """Split a change's summary from its share of the gain, if that follows it."""
    found = _SHARE.search(change)
    return (change[: found.start()], found[1]) if found else (change, "")


def beside_code(reply: str) -> str:
    """Return a reply without its edits, and without the lines that only name their files."""
    lines = without_code(reply).split("\n")
    return "\n".join(line for line in lines if len(line.split()) > 1)


def without_causes(summaries: Sequence[str]) -> tuple[list[str], str]:
    """Take the "Cause:" out of each summary that has one. Return the rest, and the last cause."""
    causes = [cause for summary in summaries for cause in _CAUSE.findall(summary)]
    rests = (_CAUSE.sub("", summary).strip() or summary for summary in summaries)
    return list(dict.fromkeys(rests)), causes[-1] if causes else ""


async def of_diff(repository: Repository, old: str, new: str) -> str:
    """Summarise a diff by its files and definitions, for an agent that gave no summary."""
    paths = await repository.paths_changed(old, new)
    named: dict[str, list[str]] = {path: [] for path in paths}
    for path in paths[:_MAX_NAMED]:
        diff = await git.git(repository.top, "diff-tree", "-r", "-U0", old, new, "--", path)
        # git heads a hunk with the last definition before it, which its first line may replace.
        for heading, first in re.findall(r"(?m)^@@ .*? @@ ?(.*)\n.(.*)", diff):
            if match := _DEFINITION.search(first[:200]) or _DEFINITION.search(heading):
                named[path].append(match[1] or match[2])
    return one_line(f"Change {places(named)}", 300)


def places(definitions: Mapping[str, list[str]]) -> str:
    """Name the first few files of a change, each with its first few definitions."""
    found = []
    for path in list(definitions)[:_MAX_NAMED]:
        names = ", ".join(list(dict.fromkeys(definitions[path]))[:_MAX_NAMED])
        found.append(f"{names} in {path}" if names else path)
    if len(definitions) > _MAX_NAMED:
        found.append(f"{len(definitions) - _MAX_NAMED} more")
    return ", and ".join(found)


def without_mentions(summary: str, names: Collection[str]) -> str:
    """Remove the sentences that use one of these names."""
    patterns = [rf"(?i)(?<![\w.]){re.escape(name)}(?!\w)" for name in names if name]
    sentences = re.split(r"(?<=[.!])\s+|\n+", summary)
    return usable("\n".join(s for s in sentences if not any(re.search(p, s) for p in patterns)))


def subject(summary: str, limit: int = _WIDTH) -> str:
    """Shorten a summary's first sentence to a commit subject."""
    text = _PREAMBLE.sub("", summary.replace("**", "").lstrip("#-* \n"))
    ends = (end.start() for end in _SENTENCE_END.finditer(text))
    end = next((end for end in ends if len(text[:end].split()) >= 3), len(text))
    line = one_line(text[:end], limit) or "Change the code"
    if line.endswith("…") and " " in line:
        line = line.rpartition(" ")[0].rstrip(",;:") + "…"
    return line[0].upper() + line[1:] if line.split()[0].isalpha() else line


def message(summary: str) -> str:
    """Format a summary as a commit message."""
    first, whole = subject(summary), printable(summary).strip()
    return f"{first}\n" if first == whole.rstrip(".") else f"{first}\n\n{wrapped(whole)}\n"


def wrapped(text: str) -> str:
    """Wrap each line, except an indented one, which may be code or a table."""
    wrapper = textwrap.TextWrapper(_WIDTH, break_long_words=False, break_on_hyphens=False)
    return "\n".join(line if line[:2] == "  " else wrapper.fill(line) for line in text.split("\n"))


def in_message(text: str) -> list[str]:
    """Read the summaries back from what `message` or `of_several` has written."""
    first, _, body = text.strip().partition("\n\n")
    if not body.startswith("Goal: "):
        return [body or first]
    return [change.strip() for change in re.split(r"(?m)^- ", body.split("\n\n")[1])[1:]] or [first]


def of_several(changes: Sequence[str], goal: str) -> str:
    """Write one commit message for several changes. The first change gives the subject."""
    more = f", and {len(changes) - 1} more" if len(changes) > 1 else ""
    parts = [
        subject(_SHARE.sub("", changes[0]), _WIDTH - len(more)) + more,
        f"Goal: {one_line(goal, 300)}",
        "\n".join(f"- {one_line(change, 1100)}" for change in changes),
    ]
    return wrapped("\n\n".join(parts)) + "\n"
