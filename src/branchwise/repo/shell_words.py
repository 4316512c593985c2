"""Reading the user's shell commands, without running them."""

import re
import shlex

_OPERATOR = re.compile(r"[;&|()]+")
_PREFIX = re.compile(r"\w+=.*|env|time|exec|!")


def _split(command: str) -> list[str]:
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return list(lexer)
    except ValueError:
        return command.split()


def words(command: str, depth: int = 2) -> list[str]:
    """A shell command's words, also those inside a quoted inner command or after an =."""
    found = _split(command)
    inner = [w for word in found if " " in word and depth for w in words(word, depth - 1)]
    return [*found, *inner, *(word.partition("=")[2] for word in found if "=" in word)]


def parts(script: str) -> list[list[str]]:
    """Its simple commands, each from the program on."""
    found: list[list[str]] = []
    for line in script.replace("\\\n", " ").splitlines():
        found.append([])
        for word in _split(line):
            if _OPERATOR.fullmatch(word):
                found.append([])
            elif found[-1] or not _PREFIX.fullmatch(word):
                found[-1].append(word)
    return list(filter(None, found))
