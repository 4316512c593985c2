"""Decide where a test file is in the sandbox, and which of the user's files are around it."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from branchwise.evaluators.program.suite import Part
from branchwise.evaluators.program.task import Task

SINGLE_FILE = "test_solution.py"  # the name of a test file that is copied in by itself
_PYTEST_CONFIGS = {
    "pytest.ini": "", "pyproject.toml": "pytest", "tox.ini": "[pytest]", "setup.cfg": "pytest]",
}  # fmt: skip


@dataclass(frozen=True)
class SandboxPaths:
    """Locate a test file and its neighbours. Relative paths start at the scratch folder."""

    path: str | None = None  # of the test file
    project: str | None = None  # set if the file runs in place in the user's project
    folder: str | None = None  # the folder of `--tests` that comes with it
    links: dict[str, str] = field(default_factory=dict)  # symbolic links to create, and targets
    imports_from: tuple[str, ...] = ()

    @property
    def settings(self) -> str:
        """Find pytest's configuration file, or return the null device if there is none."""
        for name, marker in _PYTEST_CONFIGS.items() if self.project else ():
            path = Path(self.project or "", name)
            if path.is_file() and marker.encode() in path.read_bytes():
                return str(path)
        return os.devnull


def sandbox_paths(task: Task, part: Part) -> SandboxPaths:
    if part.file is None:
        return SandboxPaths()
    home = Path(task.home or task.project or "")
    path = home / part.file.name
    folder = home / part.file.folder if part.file.folder else None
    if task.project and part.file.name and path.is_relative_to(task.project):
        # pytest works in the project. Bare asserts may write files, so they get links to it.
        links = {} if part.is_pytest else _links(Path(task.project), Path())
        imports_from = (str(path.parent), str(folder or path.parent))
        return SandboxPaths(str(path), task.project, None, links, imports_from)
    if folder is None:
        return SandboxPaths(SINGLE_FILE)
    inside = folder.relative_to(home) if folder.is_relative_to(home) else Path(folder.name)
    path = inside / path.relative_to(folder)
    import_paths = (str(path.parent), str(inside), ".")
    return SandboxPaths(str(path), None, str(folder), _links(folder, inside), import_paths)


def _links(folder: Path, inside: Path) -> dict[str, str]:
    return {str(inside / entry.name): str(entry) for entry in folder.glob("[!.]*")}
