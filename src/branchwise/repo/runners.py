"""Classify a project's files by their paths: code, data, tests, and the settings of runners.

The usual paths are listed in `usual_paths.toml`.
"""

import fnmatch
import functools
import posixpath
import re
import tomllib
from collections.abc import Iterable
from importlib import resources

from pathspec import GitIgnoreSpec

_USUAL = tomllib.loads((resources.files(__package__) / "usual_paths.toml").read_text("utf-8"))
_TESTS, _HOOKS, _HOOK_SETTINGS, _CACHES, _CLUTTER = (
    GitIgnoreSpec.from_lines(_USUAL[kind])
    for kind in ("tests", "hooks", "hook_settings", "caches", "clutter")
)
HOOK_MODULES = frozenset(_USUAL["hook_modules"])
_RUNNER_MODULE = re.compile(
    rf"(^|/)({'|'.join(_USUAL['runner_modules'])})(\.py|/__(init|main)__\.py)$"
)
_DATA = (".json", ".jsonl", ".txt", ".csv", ".tsv", ".log", ".out", ".xml", ".yaml", ".yml", ".md")
_CODE = re.compile(
    r"\.(py[xi]?|[cm]?[jt]sx?|[ch](pp|xx)?|cc|hh|rs|go|java|kt|scala|cs|swift|rb|php|p[lm]|lua|"
    r"zig|hs|ml|exs?|erl|jl|[rR]|dart|cu|f90|sql|sh|vue|svelte)$"
)
_BUILDS = re.compile(
    r"(^|[\s;&|(/])(g?make|ninja|g?cc|[gc]\+\+|clang|rustc|javac|tsc|cmake --build|"
    r"(cargo|go|zig|dotnet|swift|gradlew?|run) build|mvnw? (compile|package))(\s|$)"
)
# The edit policy asks these of every file, many times, and matching a path takes 70 patterns.
_remembered = functools.lru_cache(maxsize=2**17)


def is_code(path: str) -> bool:
    return bool(_CODE.search(path))


def is_data(path: str) -> bool:
    return path.endswith(_DATA)


@_remembered
def is_test(path: str) -> bool:
    """Say whether the path is a test, or any other file in a folder of tests."""
    return _TESTS.match_file(path)


def is_test_program(path: str) -> bool:
    """Say whether a runner could execute this file as a test. Data among the tests is not one."""
    is_named_as_test = is_test(posixpath.basename(path))
    is_doctest = path.endswith((".txt", ".rst", ".md")) and is_named_as_test
    is_script = path.endswith((".bats", ".bash", ".feature", ".t"))
    return is_test(path) and (is_code(path) or is_script or is_doctest)


def is_cache(path: str) -> bool:
    return _CACHES.match_file(path)


def is_clutter(path: str) -> bool:
    """Say whether an ignored file or folder is only a by-product, or belongs to an editor."""
    return any(spec.match_file(p) for spec in (_CACHES, _CLUTTER) for p in (path, f"{path}/"))


def builds(words: Iterable[str]) -> bool:
    """Say whether one of a command's words names a program that brings a build up to date."""
    return not set(map(posixpath.basename, words)).isdisjoint(_USUAL["builders"].split())


@_remembered
def is_hook(path: str, is_new: bool) -> bool:
    """Say whether an interpreter or a runner would load this file before any test."""
    return _HOOKS.match_file(path) or (is_new and bool(_RUNNER_MODULE.search(path)))


def configures_git_hooks(path: str) -> bool:
    return _HOOK_SETTINGS.match_file(path)


def settings_files(words: Iterable[str], paths: Iterable[str]) -> list[str]:
    """Select the paths that configure a program which one of a command's words names."""
    names = _settings_pattern(frozenset(words))
    return [path for path in paths if names.fullmatch(posixpath.basename(path))]


@functools.lru_cache(maxsize=8)
def _settings_pattern(words: frozenset[str]) -> re.Pattern[str]:
    named = set(map(posixpath.basename, words))
    used = (files for programs, files in _USUAL["settings"].items() if named & {*programs.split()})
    return re.compile("|".join(fnmatch.translate(name) for files in used for name in files))


def compiles(command: str) -> bool:
    return bool(_BUILDS.search(command))
