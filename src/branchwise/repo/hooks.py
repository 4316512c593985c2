"""Find the user's git hooks, and the files that tell them what to run.

Hooks run with the user's rights, so a model's change must have no say in that.
"""

import os
import re
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

from branchwise.repo import git, runners
from branchwise.repo.check_files import CheckFiles
from branchwise.repo.git.repository import Repository
from branchwise.repo.mentions import mentioned
from branchwise.repo.paths import within

VERIFYING = ("pre-commit", "commit-msg")  # which --no-verify skips
BEFORE, AFTER = (*VERIFYING, "prepare-commit-msg"), "post-commit"
_COMMAND = re.compile(r"""(?m)\b(?:entry|run)["']?\s*[:=]\s*(?:[|>][+-]?\s+)?["']?(.*?)["']?,?$""")
_MAX_SCRIPT = 200_000  # bytes
Settings = list[tuple[str, str | None]]


async def settings(repository: Repository) -> Settings:
    """List git's settings as they hold in the user's checkout. A bare key has no value."""
    fields = await git.entries(repository.top, "config", "--list", "--show-scope", "-z")
    scoped = zip(fields[::2], fields[1::2], strict=True)
    entries = (entry.partition("\n") for scope, entry in scoped if scope != "command")
    return [(key, value if has_value else None) for key, has_value, value in entries]


@dataclass(frozen=True)
class Hooks:
    folder: Path
    names: list[str]  # of the hooks that a commit runs
    home: str | None = None  # the project's folder that holds them, if one does
    files: frozenset[str] = frozenset()  # of the project, which they run or take commands from
    modules: frozenset[str] = frozenset()  # that a file at the project's top would replace
    ignored: list[str] = field(default_factory=list)  # the checkout's paths, with its tools

    @classmethod
    async def find(cls, repository: Repository, given: Settings, trees: list[str]) -> "Hooks":
        """Follow the hooks' commands through the checkout, and through each of these trees."""
        top, path = repository.top, dict(given).get("core.hookspath")
        folder = top / os.path.expanduser(path) if path else repository.common / "hooks"
        folder = Path(os.path.normpath(folder))
        names = [name for name in (*BEFORE, AFTER) if os.access(folder / name, os.X_OK)]
        # husky's own scripts are in .husky/_, and start those of the project beside that.
        home = _in_project(repository, folder.parent if folder.name == "_" else folder)
        if not names:
            return cls(folder, names, home)
        listing = ("ls-files", "-z", "--exclude-standard", "--others")
        present = await git.entries(top, *listing, "--cached")
        ignored = await git.entries(top, *listing, "--ignored", "--directory")
        ignored = [path.rstrip("/") for path in ignored]
        files = {path for path in (*present, *ignored) if runners.configures_git_hooks(path)}
        commands = [command for path in files for command in _COMMAND.findall(_text(top / path))]
        scripts = [place / name for place in {folder, top / (home or folder)} for name in names]
        commands += map(_text, scripts)
        files |= {path for script in scripts if (path := _in_project(repository, script))}
        words = set[str]()
        for tree in trees:
            followed = await CheckFiles.find(replace(repository, folder=""), tree, commands)
            files, words = files | followed.files, words | followed.words
        # A script's path may be put together when the hook runs, so its name is enough.
        programs = (p for p in present if p.endswith(".sh") or os.access(top / p, os.X_OK))
        named = mentioned("\n".join([*commands, *words]), programs, ())
        modules = runners.HOOK_MODULES | sys.stdlib_module_names
        modules = modules if words & {"-m", "-c", "-mpre_commit"} else frozenset()
        own = (path for path in present if home and within(path, home))
        return cls(folder, names, home, frozenset({*files, *named, *own}), modules, ignored)

    def are_changed_by(self, path: str) -> bool:
        """Say whether a change to this path could add a hook, or alter what one runs."""
        if self.home is not None and (within(path, self.home) or within(self.home, path)):
            return True
        if self.home == "." and path in (*BEFORE, AFTER):
            return True
        is_module = path.partition("/")[0].removesuffix(".py") in self.modules
        return bool(self.names) and (
            path in self.files
            or runners.configures_git_hooks(path)
            or (is_module and (path.endswith("/__init__.py") or "/" not in path))
            or any(within(path, place) for place in self.ignored)
        )


def _in_project(repository: Repository, place: Path) -> str | None:
    """Return the path in the checkout that a place or a link leads to, unless it is git's own."""
    real = place.resolve()
    is_inside = real.is_relative_to(repository.top) and not real.is_relative_to(repository.common)
    return str(real.relative_to(repository.top)) if is_inside else None


def _text(file: Path) -> str:
    if not file.is_file() or file.stat().st_size > _MAX_SCRIPT:
        return ""
    return file.read_bytes().decode(errors="replace")
