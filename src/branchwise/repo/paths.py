"""Work with paths relative to a repository's top, and with the globs that users give for them."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial

from pathspec import GitIgnoreSpec

from branchwise.engine.errors import InputError


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(f"{folder}/")


def folders_above(path: str) -> list[str]:
    """List the folders that hold a path, outermost first. Each ends with a slash."""
    return [path[: match.end()] for match in re.finditer("/", path)]


def folders_of(paths: Iterable[str]) -> set[str]:
    """Collect every folder that holds one of these paths. Each ends with a slash."""
    return {folder for path in paths for folder in folders_above(path)}


def matcher(globs: Sequence[str], folder: str, files: Collection[str]) -> Callable[[str], bool]:
    """Compile globs, which match from the repository's top or from `folder`.

    A glob that is the exact path of one of `files`, such as `pages/[slug].js`, means that file.
    """
    lines = []
    for glob in (re.sub(r"^(\.\.?(/|$))+", "", each) or "*" for each in globs):
        paths = glob.strip("/"), folder + glob.strip("/")
        folders = tuple(f"{path}/" for path in paths)
        is_exact = any(file in paths or file.startswith(folders) for file in files)
        lines.append(re.sub(r"[][*?\\!# ]", r"\\\g<0>", glob) if is_exact else glob)
    try:
        spec = GitIgnoreSpec.from_lines(lines)
    except (ValueError, re.error) as error:
        raise InputError(f"A glob of --edit, --protect or --keep is broken: {error}.") from None
    return partial(_matches, spec, folder)


def _matches(spec: GitIgnoreSpec, folder: str, path: str) -> bool:
    return spec.match_file(path) or spec.match_file(path.removeprefix(folder))
