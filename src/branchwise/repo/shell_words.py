"""Split the user's shell commands into words, to find the programs and files that they name."""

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
    """List a command's words, including those in a quoted inner command or after an `=`."""
    outer = _split(command)
    inner = [w for word in outer if " " in word and depth for w in words(word, depth - 1)]
    return [*outer, *inner, *(word.partition("=")[2] for word in outer if "=" in word)]


def parts(script: str) -> list[list[str]]:
    """Split a script into simple commands, without prefixes such as `env` or `NAME=value`."""
    commands: list[list[str]] = []
    for line in script.replace("\\\n", " ").splitlines():
        commands.append([])
        for word in _split(line):
            if _OPERATOR.fullmatch(word):
                commands.append([])
            elif commands[-1] or not _PREFIX.fullmatch(word):
                commands[-1].append(word)
    return list(filter(None, commands))
