"""Notice a check that exits with status 0 before its tests have run, when no runner says so.

No single sign proves that. A right patch may add an exit, end a slow failure, or silence a log that
is printed only on failure. So a pass is refused only on two signs together.
"""

import re
from collections.abc import Iterator
from typing import TypedDict

from branchwise.engine.text import one_line, plural

_PASS = re.compile(r"(?i)\b(ok|pass(ed|es|ing)?)\b|[✓✔]")
_FAILURE = re.compile(
    r"(?i)fail|error|not ok|assert|expect|mismatch|wrong|differ|traceback|exception|panic|fatal|"
    r"[✖✗]|^(---|\+\+\+|@@|[<>]) |^\d[\d,]*[acd]\d"
)
_ADDED_EXIT = re.compile(
    r"(?m)^\+(?!\+\+ |\s*(?:#|//|/?\*))(.*?(?:(?:\b|_)(?:[eE]xit|quit|halt|exec[lv]\w*)!?"
    r"(?:\s*\((?!\s*(?:-?[1-9]\d?|EXIT_FAILURE)\s*\))|\s+[0$]|\s*(?:;|$))|\b(?:SystemExit|reallyExit|exitProcess)\b).*)"
)
_MIN_SECONDS, _MIN_SHARE = 0.5, 0.25  # that the start took, and of that


class Progress(TypedDict):
    """How far a run of the check seems to have come."""

    seconds: float
    steps: int  # lines of standard output before any that tells of a failure
    lines: int  # of standard output
    passes: int  # lines that tell of a pass
    clean_passes: int  # those of them that tell of no failure
    scripts: list[str]  # test scripts that other code ended before their work was done


def progress_of(stdout: str, stderr: str, seconds: float, scripts: list[str]) -> Progress:
    lines = [line[:500] for line in stdout.split("\n") if line.strip()]
    passes = [line for line in [*lines, *stderr.split("\n")] if _PASS.search(line[:500])]
    failures = (number for number, line in enumerate(lines) if _FAILURE.search(line))
    return Progress(
        seconds=seconds,
        steps=next(failures, max(0, len(lines) - 1)),  # The last line may be the failure's.
        lines=len(lines),
        passes=sum(not re.search(r"(?i)\bnot ok\b", line) for line in passes),
        clean_passes=sum(not _FAILURE.search(line) for line in passes),
        scripts=scripts,
    )


def added_exit(patch: str) -> str:
    """Return a line that the patch adds and that may exit with status 0, if there is one."""
    found = _ADDED_EXIT.search("\n".join(line[:500] for line in patch.split("\n")))
    return one_line(found[1].strip(), 80) if found else ""


def after_failure(start: Progress, now: Progress, patch: str) -> list[str]:
    """List the signs that a pass is an early exit, if they suffice. The start has failed."""
    signs, exit_line = list(_signs(start, now, patch)), added_exit(patch)
    if exit_line and len(signs) == 1 and 0 < start["clean_passes"] == now["clean_passes"]:
        signs.append("it reports no more passes than the starting code")
    if start["seconds"] >= _MIN_SECONDS and now["seconds"] < _MIN_SHARE * start["seconds"]:
        signs.append(f"it took {now['seconds']:.2f} s, and {start['seconds']:.2f} s at the start")
    return signs if len(signs) > 1 else []


def after_pass(start: Progress, now: Progress, patch: str) -> list[str]:
    """Do the same if the start has passed. Then no failure's text can have gone from the output."""
    now = now | {"scripts": [path for path in now["scripts"] if path not in start["scripts"]]}
    signs = list(_signs(start | {"steps": start["lines"]}, now, patch))
    is_plain = now["scripts"] or now["clean_passes"] < start["clean_passes"]
    return signs if len(signs) > 1 or (signs and is_plain) else []


def _signs(start: Progress, now: Progress, patch: str) -> Iterator[str]:
    if exit_line := added_exit(patch):
        yield f"the patch adds `{exit_line}`"
    for script in now["scripts"][:1]:
        yield f"{'its script' if script == '-' else script} was ended before it was done"
    if now["passes"] < start["passes"]:
        yield f"it tells of a pass in {plural(now['passes'], 'line')}, not {start['passes']:,}"
    elif now["lines"] < start["steps"]:
        yield f"it prints {plural(now['lines'], 'line')}, and got as far as {start['steps']:,}"
