"""The file that a reply names, however the name is dressed up."""

import re
from collections.abc import Collection
from pathlib import PurePosixPath

from branchwise.edits import languages

_DRESS = " \t#*`:'\""
_LABEL = re.compile(r"(?i)(?:new |updated )?(?:file ?(?:name|path)?|path)\W*?:")
_NUMBER = re.compile(r"^\s*(?:\d+[.)]|[-*+])\s+")
_ASIDE = re.compile(r"\s+\([^()]*\)$")
_PLAIN_NAME = re.compile(
    r"[A-Z][A-Za-z]+file(\.[\w.-]+)?|(make|docker|just)file|\.[a-z][\w.-]+|LICEN[CS]E|README"
    r"|COPYING|NOTICE|AUTHORS|CHANGELOG|CHANGES|CODEOWNERS|VERSION|BUILD|WORKSPACE|MANIFEST"
)
_OPENER = re.compile(
    r"(?i)(the|in|for|and|here\S*|this|use|using|see|run|now|then|put|fix|fixed|create|add|edit"
    r"|change|update|updated|replace|modify|save|write|file|new file) "
)
_JOINER = re.compile(r" (the|an?|is|in|to|for|of|and|with|as) ")
_QUOTED = re.compile(r"`([^`]+)`|\*\*([^*`]+)\*\*|\"([^\"]+)\"")
_LONGEST = 6  # words in a name


def _undressed(line: str) -> str:
    bare = _NUMBER.sub("", line).strip(_DRESS)
    if label := _LABEL.match(bare):
        bare = bare[label.end() :]
    return _ASIDE.sub("", bare.strip(_DRESS)).strip(_DRESS).removeprefix("./")


def stated(line: str, known: Collection[str]) -> str | None:
    """The path, if the line is that and no more."""
    if line.strip() in known:
        return line.strip()
    bare = _undressed(line)
    if bare in known:
        return bare
    if len(bare) > 1000 or re.search(r"[`*\"=:<>]", bare) or not bare:
        return None
    is_labelled = _LABEL.match(_NUMBER.sub("", line).strip(_DRESS))
    if " " in bare:
        is_whole = is_labelled or f"`{bare}`" in line
        goes_on = _JOINER.search(bare) and line.rstrip(" *").endswith(":")
        is_sentence = not is_whole and (_OPENER.match(bare) or goes_on or bare.split()[-1] in known)
        is_short = len(bare.split()) <= _LONGEST
        is_path = re.search(r"\w\.[A-Za-z]\w{0,7}$", bare) or _is_file_name(bare)
        return bare if is_path and is_short and not is_sentence else None
    if is_labelled or _is_file_name(bare):
        return bare
    # A dressed-up name with a dot, of no known kind, is more likely a heading such as `Stack.push`.
    is_member = "/" not in bare and line.strip() != bare and re.match(r"[A-Z]", bare)
    return bare if re.fullmatch(r".*[^.][./].*[A-Za-z]\w*", bare) and not is_member else None


def mentioned(line: str, known: Collection[str]) -> list[str]:
    """The paths in a sentence."""
    found, line = [], line[:1000]
    for match in _QUOTED.finditer(line):
        name = "".join(match.groups("")).removeprefix("./")
        if name in known or (_is_file_name(name) and stated(name, known)):
            found.append(name)
            line = line.replace(match[0], " ")
    words = [
        word.lstrip("(`*'\"").rstrip(".,:;!?)`*'\"").removeprefix("./") for word in line.split()
    ]
    while words:
        sizes = range(min(_LONGEST, len(words)), 0, -1)
        size = next((n for n in sizes if " ".join(words[:n]) in known), 0)
        if size or (_is_file_name(words[0]) and not re.fullmatch(r"[A-Z]\w+\.js", words[0])):
            found.append(" ".join(words[: size or 1]))
        del words[: size or 1]
    return list(dict.fromkeys(found))


def _is_file_name(path: str) -> bool:
    name = PurePosixPath(path).name
    is_known_kind = "." in name and languages.of(name) is not languages.UNKNOWN
    return is_known_kind or bool(_PLAIN_NAME.fullmatch(name))
