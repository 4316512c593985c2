"""Write a change's summary and commit message, from an agent's reply or else from the diff."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Sequence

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
_DEFINITION = re.compile(
    r"^\s*(?:(?:async|pub|export) +)*(?:def|class|fn|func|function|struct) +(\w+)|^\w[^=(]*?(\w+)\("
)


def usable(reply: str) -> str:
    """Return a reply as a summary, or an empty string if it is as short as "Done."."""
    return clip(reply.strip(), _MAX_SUMMARY) if len(reply.split()) >= 3 else ""


def beside_code(reply: str) -> str:
    """Return a reply without its edits, and without the lines that only name their files."""
    lines = _BARE_DIFF.sub("", _CODE.sub("", reply)).split("\n")
    return "\n".join(line for line in lines if len(line.split()) > 1)


async def of_diff(repository: Repository, old: str, new: str) -> str:
    """Summarise a diff by its files and definitions, for an agent that gave no summary."""
    paths = await repository.paths_changed(old, new)
    named = defaultdict[str, list[str]](list)
    for path in paths[:_MAX_NAMED]:
        diff = await git.git(repository.top, "diff-tree", "-r", "-U0", old, new, "--", path)
        # git heads a hunk with the last definition before it, which its first line may replace.
        for heading, first in re.findall(r"(?m)^@@ .*? @@ ?(.*)\n.(.*)", diff):
            if match := _DEFINITION.search(first[:200]) or _DEFINITION.search(heading):
                named[path].append(match[1] or match[2])
    places = []
    for path in paths[:_MAX_NAMED]:
        names = ", ".join(list(dict.fromkeys(named[path]))[:_MAX_NAMED])
        places.append(f"{names} in {path}" if names else path)
    if len(paths) > _MAX_NAMED:
        places.append(f"{len(paths) - _MAX_NAMED} more")
    return one_line(f"Change {', and '.join(places)}", 300)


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
    return f"{first}\n" if first == whole.rstrip(".") else f"{first}\n\n{_wrapped(whole)}\n"


def _wrapped(text: str) -> str:
    wrapper = textwrap.TextWrapper(_WIDTH, break_long_words=False, break_on_hyphens=False)
    return "\n".join(map(wrapper.fill, text.split("\n")))


def of_several(changes: Sequence[str], goal: str, figures: Sequence[str]) -> str:
    """Write one commit message for several changes. The first change gives the subject."""
    more = f", and {len(changes) - 1} more" if len(changes) > 1 else ""
    parts = [
        subject(changes[0], _WIDTH - len(more)) + more,
        f"Goal: {one_line(goal, 300)}",
        "\n".join(f"- {one_line(change, 1000)}" for change in changes),
        "\n".join(figures),
    ]
    return _wrapped("\n\n".join(parts)) + "\n"
