"""Tell whether a test fails on the starting code for the bug, or only for want of the patch.

A test that calls a function which the patch adds fails before it and passes after it, whatever
that function does.
"""

import builtins
import posixpath
import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from branchwise.engine.text import one_line
from branchwise.env.shell import CANNOT_RUN
from branchwise.evaluators.tests.check import TestRun, failed_in
from branchwise.repo.git.repository import Repository

_WORD = re.compile(r"[^\W\d]\w*")
_STRING_OR_COMMENT = re.compile(
    r"""(?ms)(["']{3}).*?\1|(["'])(?:\\.|(?!\2)[^\n\\])*\2|/\*.*?\*/|(?:^|\s)(?:#|//)[^\n]*"""
)
_HEADING = re.compile(r"\b(?:def|class|fn|func|function) +(\w+ *(?:\([^)]*)?)")
_NAMED = re.compile(r"(?:^|[(,*])\s*(?!self\b|cls\b)(\w+)")
# How interpreters and compilers say that a name does not exist.
_LACKS = re.compile(
    r"(?i)\b(Import|ModuleNotFound|Attribute|Name|Reference|NoMethod|FileNotFound)Error\b"
    r"|unexpected keyword|hasattr|is not (a function|a constructor|defined)|undefined|undeclared"
    r"|cannot find|not found|no such file|unresolved|no (exported|member|method|field)"
    r"|does not (exist|provide)|implicit declaration"
)
_ERROR_KIND = re.compile(r"\b\w+(?:Error|Exception)\b")


class Reason(NamedTuple):
    flaw: str = ""  # why the failure does not reproduce the bug
    doubt: str = ""  # why it may not, though it is accepted


async def new_names(repository: Repository, base: str, fix: str) -> set[str]:
    """Collect the names of a fix's new files, and those that its code brings in or defines."""
    names = set[str]()
    for path, (old, new) in (await repository.changes(base, fix)).items():
        texts = [(file and await repository.text(file)) or "" for file in (old, new)]
        before, after = (_STRING_OR_COMMENT.sub(" ", text) for text in texts)
        names |= {*_WORD.findall(after)} - {*_WORD.findall(before)}
        names |= (_defined(after) - _defined(before)).keys()
        if not old:
            folder, name = posixpath.split(path)
            is_package = name.startswith(("__init__.", "index.", "mod."))
            names.add(posixpath.basename(folder) if is_package else name.partition(".")[0])
    return {name for name in names if not (name in vars(builtins) and name[0].isupper())}


def _defined(code: str) -> Counter[str]:
    """Count the names in the headings of definitions: their own, and those of their parameters."""
    return Counter(name for heading in _HEADING.findall(code) for name in _NAMED.findall(heading))


def reason_of(before: TestRun, new: Collection[str], task: str) -> Reason:
    """Judge a failed run on the starting code. `new` holds the names that only the patch has."""
    if before["status"] in CANNOT_RUN:
        return Reason("On the starting code, its command cannot start.")
    texts = list(before["failures"].values()) or [before["output"]]
    lacking = [_lacking(text, new) for text in texts]
    if all(lacking):
        names = set.union(*lacking)
        unasked = sorted(names - {*_WORD.findall(task)})
        why = f"only because it lacks `{one_line(min(unasked or names))}`"
        if unasked:
            return Reason(f"On the starting code it fails {why}, which only the patch has.")
        return Reason(doubt=f"The test fails on the starting code {why}, which the task names.")
    statuses = {(before["tests"] or {})[name] for name in failed_in(before)}
    is_reported = any(kind in task for text in texts for kind in _ERROR_KIND.findall(text))
    if statuses == {"unloaded"} and not is_reported:
        return Reason("On the starting code it cannot be loaded or built, so it never runs.")
    return Reason()


def _lacking(failure: str, new: Collection[str]) -> set[str]:
    """Find the new names that a failure reports as missing. Quoted names leave no doubt."""
    found = set[str]()
    for line in filter(_LACKS.search, _messages(failure)):
        quoted = re.findall(r"""['"`‘]([\w./-]+)['"`’]""", line)  # noqa: RUF001
        found.update(word for word in _WORD.findall(" ".join(quoted) or line) if word in new)
    return found


def _messages(failure: str) -> list[str]:
    """Select the lines of a failure that are not Python's quotations of the code."""
    lines = [line[:500] for line in failure.splitlines()]
    if marked := [line for line in lines if line.startswith("E ")]:  # as by pytest
        return marked
    is_traceback = "Traceback (most recent call last)" in failure
    return [line for line in lines if not (is_traceback and line.startswith(" "))]
