"""Find the lines that a failure cites, and the definitions of the names that it mentions.

The built-in agent gets them in its first prompt, and infill repair looks for the fault there.
"""

import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from branchwise.repo.git.worktree import Line, Worktree
from branchwise.repo.policy import EditPolicy
from branchwise.repo.runners import is_code

_MAX_SNIPPETS, _MAX_DEFINITIONS, _MAX_LINE, _MAX_FILE_BYTES = 3, 8, 200, 20_000_000
_LINES_BEFORE, _LINES_AFTER = 8, 4
_CITATION = re.compile(r'([\w./-]{1,300}\.\w{1,5})(?::|", line |\()(\d{1,7})\b')
_IDENTIFIER = re.compile(r"\b(?=\w{4,60}\b)(?:\w*[a-z\d](?:_\w|[A-Z])\w*|[a-z]+(?=\())")
_NOT_CODE = re.compile(r"\s*(>>>|\.\.\.|#|//|\*)")  # an example or a comment
_DEFINITION = (
    r"\b(?:def|class|function|fn|func|struct|enum|trait|interface|type) +{0}\b|"
    r"^(?:(?:export|const|let|var) )*{0} *[:=]|^\w[\w *&:<>]*[ *&:]{0} *\([^;]*$"
)


def is_definition(line: str) -> bool:
    return bool(re.search(_DEFINITION.format(r"\w+"), line[:_MAX_LINE]))


def lines_of(file: Path) -> list[str] | None:
    """Read a text file's lines. Return None if the file is binary or too large."""
    if file.stat().st_size > _MAX_FILE_BYTES or b"\0" in (content := file.read_bytes()):
        return None
    text = content.decode("utf-8-sig", "replace")
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n")


async def describe(
    worktree: Worktree, policy: EditPolicy, files: Collection[str], request: str
) -> str:
    """Quote the cited lines of `files` and the matching definitions, as text for a prompt."""
    snippets = itertools.islice(_snippets(worktree.path, policy, files, request), _MAX_SNIPPETS)
    defined = [
        f"{line.path}:{line.number}: {line.text}"
        for line in await definitions(worktree, policy, request)
    ]
    return "\n".join([*snippets, *(["Definitions:", *defined] if defined else [])])


def citations(folder: str, files: Collection[str], request: str) -> Iterator[tuple[str, int]]:
    """Yield the path and line number of each citation in `request` that points into `files`."""
    for name, digits in _CITATION.findall(request):
        name = name.removeprefix("./")
        if path := next((path for path in (folder + name, name) if path in files), None):
            yield path, int(digits)


def _snippets(
    root: Path, policy: EditPolicy, files: Collection[str], request: str
) -> Iterator[str]:
    """Yield the numbered lines around each citation. Symbolic links are not followed."""
    shown: set[tuple[str, int]] = set()
    for path, number in citations(policy.folder, files, request):
        file = root / path
        if (path, number) in shown or not file.is_file() or file.resolve() != file:
            continue
        lines = lines_of(file) or []
        # Skip what the test runner has quoted. Of editable code, one line alone is too little.
        wanted = lines[max(0, number - (3 if policy.is_editable(path) else 1)) : number]
        if 0 < number <= len(lines) and not all(line.strip() in request for line in wanted):
            numbers = range(
                max(1, number - _LINES_BEFORE), min(len(lines), number + _LINES_AFTER) + 1
            )
            shown.update((path, each) for each in numbers)
            yield "\n".join([path, *(f"{n}|{lines[n - 1][:_MAX_LINE]}" for n in numbers)])


async def definitions(worktree: Worktree, policy: EditPolicy, request: str) -> list[Line]:
    """Search the editable code for the definitions of the identifiers in `request`."""
    names = list(dict.fromkeys(_IDENTIFIER.findall(request)))[:60]
    try:
        lines = (
            await worktree.grep(_DEFINITION.format(f"(?:{'|'.join(names)})"), ".") if names else []
        )
    except ValueError:
        return []
    code = (line for line in lines if is_code(line.path) and not _NOT_CODE.match(line.text))
    editable = (line for line in code if policy.is_editable(line.path))
    short = [line._replace(text=line.text.strip()[:_MAX_LINE]) for line in editable]
    by_name = (
        [line for line in short if re.search(_DEFINITION.format(n), line.text)] for n in names
    )
    # Drop names with many definitions, since there is no telling which one is meant.
    rare = (line for group in by_name if len(group) <= 2 for line in group)
    return list(dict.fromkeys(rare))[:_MAX_DEFINITIONS]
