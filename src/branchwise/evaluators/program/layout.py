"""Where a test file lies in the sandbox, and what it finds around it."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from branchwise.evaluators.program.suite import Part
from branchwise.evaluators.program.task import Task

ALONE = "test_solution.py"
_SETTINGS = {
    "pytest.ini": "", "pyproject.toml": "pytest", "tox.ini": "[pytest]", "setup.cfg": "pytest]",
}  # fmt: skip


@dataclass(frozen=True)
class Layout:
    """Relative paths start from the scratch folder."""

    path: str | None = None  # of the test file
    project: str | None = None  # if it runs in place there
    folder: str | None = None  # the folder of `--tests` that comes with it
    links: dict[str, str] = field(default_factory=dict)  # to make in the scratch folder
    imports_from: tuple[str, ...] = ()

    @property
    def settings(self) -> str:
        """The file that pytest takes its settings from."""
        for name, mark in _SETTINGS.items() if self.project else ():
            path = Path(self.project or "", name)
            if path.is_file() and mark.encode() in path.read_bytes():
                return str(path)
        return os.devnull


def layout(task: Task, part: Part) -> Layout:
    if part.file is None:
        return Layout()
    home = Path(task.home or task.project or "")
    path = home / part.file.name
    folder = home / part.file.folder if part.file.folder else None
    if task.project and part.file.name and path.is_relative_to(task.project):
        # pytest works in the project. Bare asserts may write files, so they get links to it.
        links = {} if part.is_pytest else _links(Path(task.project), Path())
        places = (str(path.parent), str(folder or path.parent))
        return Layout(str(path), task.project, None, links, places)
    if folder is None:
        return Layout(ALONE)
    inside = folder.relative_to(home) if folder.is_relative_to(home) else Path(folder.name)
    path = inside / path.relative_to(folder)
    around = (str(path.parent), str(inside), ".")
    return Layout(str(path), None, str(folder), _links(folder, inside), around)


def _links(folder: Path, inside: Path) -> dict[str, str]:
    return {str(inside / entry.name): str(entry) for entry in folder.glob("[!.]*")}
