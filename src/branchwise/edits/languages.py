"""Identify a file's language, and split its lines into tokens and comments."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

_STRING = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`[^`]*`"""


@dataclass(frozen=True)
class Language:
    """Describe as much of a language as is needed to compare two of its lines."""

    names: str  # file suffixes, file names without a suffix, and labels of code fences
    comment: str = "(?!)"  # a regular expression
    free_spacing: bool = False  # `a=b` means `a = b`
    free_indentation: bool = False

    @cached_property
    def _token(self) -> re.Pattern[str]:
        word = rf"{_STRING}|\w+|\+\+|--|\S" if self.free_spacing else rf"(?:{_STRING}|\S)+"
        return re.compile(f"(?P<comment>{self.comment})|{word}")

    def tokens(self, line: str) -> list[str]:
        """Split a line into tokens, dropping its spacing and comments."""
        return [match[0] for match in self._token.finditer(line) if not match["comment"]]

    def remark(self, line: str) -> str:
        """Return the comment that ends a line, with the space before it."""
        matches = list(self._token.finditer(line))
        if not matches or not matches[-1]["comment"]:
            return ""
        return line[len(line[: matches[-1].start()].rstrip()) :]


PYTHON = Language("py pyi pyw python python3 py3 ipython", "#.*", free_spacing=True)
SHELL = Language("sh bash zsh shell console shell-session", "#.*", free_indentation=True)
TEXT = Language("txt text plaintext md mdx markdown rst adoc csv tsv")
UNKNOWN = Language("")
_LANGUAGES = (
    PYTHON, SHELL, TEXT,
    Language("c h cc cpp cxx hh hpp c++ cu", r"//.*|/\*.*?\*/", True, True),
    Language("js jsx mjs cjs ts tsx javascript typescript", r"//.*|/\*.*?\*/", True, True),
    Language("go golang", r"//.*|/\*.*?\*/", True, True),
    Language("rs rust", r"//.*|/\*.*?\*/", True, True),
    Language("java kt kotlin scala cs csharp swift dart php zig", r"//.*|/\*.*?\*/", True, True),
    Language("css scss less", r"/\*.*?\*/", free_indentation=True),
    Language("json jsonc", "//.*", True, True),
    Language("rb ruby gemfile rakefile pl perl r jl julia ex exs elixir", "#.*", True, True),
    Language("sql lua", "--.*", True, True),
    Language("hs haskell", "--.*"),
    Language("html htm xml svg vue", "<!--.*?-->", free_indentation=True),
    Language("mk make makefile gnumakefile justfile", "#.*"),
    Language("dockerfile containerfile docker", "#.*"),
    Language("yml yaml", "#.*"),
    Language("toml", "#.*", True, True),
    Language("ini cfg conf env cmake gitignore dockerignore", "#.*"),
)  # fmt: skip
_BY_NAME = {name: language for language in _LANGUAGES for name in language.names.split()}


def named(name: str) -> Language:
    return _BY_NAME.get(name, UNKNOWN)


def of(path: str) -> Language:
    """Identify a file's language by its suffix, or by a name such as `Makefile`."""
    name = PurePosixPath(path).name.lower()
    stem, suffix = name.partition(".")[0], name.rpartition(".")[2]
    if "." in name and suffix in _BY_NAME:
        return _BY_NAME[suffix]
    return named(stem) if stem.endswith("file") else UNKNOWN
