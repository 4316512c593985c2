"""Where to look first: the lines that a failure cites, and where its names are defined."""

import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from branchwise.repo.git.worktrees import Line, Worktree
from branchwise.repo.policy import EditPolicy
from branchwise.repo.runners import is_code

_MOST_PLACES, _MOST_NAMES, _MOST_LINE, _MOST_FILE = 3, 8, 200, 20_000_000
_BEFORE, _AFTER = 8, 4
_CITATION = re.compile(r'([\w./-]{1,300}\.\w{1,5})(?::|", line |\()(\d{1,7})\b')
_IDENTIFIER = re.compile(r"\b(?=\w{4,60}\b)(?:\w*[a-z\d](?:_\w|[A-Z])\w*|[a-z]+(?=\())")
_DEFINES = (
    r"\b(?:def|class|function|fn|func|struct|enum|trait|interface|type) +{0}\b|"
    r"^(?:(?:export|const|let|var) )*{0} *[:=]|^\w[\w *&:<>]*[ *&:]{0} *\([^;]*$"
)


def is_definition(line: str) -> bool:
    return bool(re.search(_DEFINES.format(r"\w+"), line[:_MOST_LINE]))


def lines_of(file: Path) -> list[str] | None:
    """None if it is binary, or too large."""
    if file.stat().st_size > _MOST_FILE or b"\0" in (content := file.read_bytes()):
        return None
    text = content.decode("utf-8-sig", "replace")
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n")


async def found(
    worktree: Worktree, policy: EditPolicy, files: Collection[str], request: str
) -> str:
    """`files` are those that may be shown."""
    places = itertools.islice(_cited(worktree.path, policy.folder, files, request), _MOST_PLACES)
    defined = [
        f"{line.path}:{line.number}: {line.text}"
        for line in await definitions(worktree, policy, request)
    ]
    return "\n".join([*places, *(["Definitions:", *defined] if defined else [])])


def citations(folder: str, files: Collection[str], request: str) -> Iterator[tuple[str, int]]:
    """The paths among `files` that a failure cites, each with a line's number."""
    for name, digits in _CITATION.findall(request):
        name = name.removeprefix("./")
        if path := next((path for path in (folder + name, name) if path in files), None):
            yield path, int(digits)


def _cited(root: Path, folder: str, files: Collection[str], request: str) -> Iterator[str]:
    shown: set[tuple[str, int]] = set()
    for path, number in citations(folder, files, request):
        if (path, number) in shown or not _is_plain(root / path):
            continue
        lines = lines_of(root / path) or []
        # Some runners quote the code themselves.
        if 0 < number <= len(lines) and lines[number - 1].strip() not in request:
            numbers = range(max(1, number - _BEFORE), min(len(lines), number + _AFTER) + 1)
            shown.update((path, each) for each in numbers)
            yield "\n".join([path, *(f"{n}|{lines[n - 1][:_MOST_LINE]}" for n in numbers)])


def _is_plain(file: Path) -> bool:
    return file.is_file() and file.resolve() == file


async def definitions(worktree: Worktree, policy: EditPolicy, request: str) -> list[Line]:
    names = list(dict.fromkeys(_IDENTIFIER.findall(request)))[:60]
    try:
        lines = await worktree.grep(_DEFINES.format(f"(?:{'|'.join(names)})"), ".") if names else []
    except ValueError:
        return []
    ours = (line for line in lines if is_code(line.path) and not policy.objection(line.path))
    short = [line._replace(text=line.text.strip()[:_MOST_LINE]) for line in ours]
    by_name = ([line for line in short if re.search(_DEFINES.format(n), line.text)] for n in names)
    # A name with many definitions leads nowhere.
    rare = (line for group in by_name if len(group) <= 2 for line in group)
    return list(dict.fromkeys(rare))[:_MOST_NAMES]
