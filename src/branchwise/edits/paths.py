"""Recognize file paths in a reply's headings and sentences, through any Markdown around them."""

import re
from collections.abc import Collection
from pathlib import PurePosixPath

from branchwise.edits import languages

_MARKUP = " \t#*`:'\""
_LABEL = re.compile(r"(?i)(?:new |updated )?(?:file ?(?:name|path)?|path)\W*?:")
_LIST_MARKER = re.compile(r"^\s*(?:\d+[.)]|[-*+])\s+")
_PARENTHESIS = re.compile(r"\s+\([^()]*\)$")
_WELL_KNOWN_NAME = re.compile(
    r"[A-Z][A-Za-z]+file(\.[\w.-]+)?|(make|docker|just)file|\.[a-z][\w.-]+|LICEN[CS]E|README"
    r"|COPYING|NOTICE|AUTHORS|CHANGELOG|CHANGES|CODEOWNERS|VERSION|BUILD|WORKSPACE|MANIFEST"
)
_SENTENCE_START = re.compile(
    r"(?i)(the|in|for|and|here\S*|this|use|using|see|run|now|then|put|fix|fixed|create|add|edit"
    r"|change|update|updated|replace|modify|save|write|file|new file) "
)
_SMALL_WORD = re.compile(r" (the|an?|is|in|to|for|of|and|with|as) ")
_QUOTED = re.compile(r"`([^`]+)`|\*\*([^*`]+)\*\*|\"([^\"]+)\"")
_MAX_WORDS = 6  # in a path with spaces


def _strip_markup(line: str) -> str:
    bare = _LIST_MARKER.sub("", line).strip(_MARKUP)
    if label := _LABEL.match(bare):
        bare = bare[label.end() :]
    return _PARENTHESIS.sub("", bare.strip(_MARKUP)).strip(_MARKUP).removeprefix("./")


def path_alone(line: str, known: Collection[str]) -> str | None:
    """Return the path on a line that holds nothing else. `known` are the existing files."""
    if line.strip() in known:
        return line.strip()
    bare = _strip_markup(line)
    if bare in known:
        return bare
    if len(bare) > 1000 or re.search(r"[`*\"=:<>]", bare) or not bare:
        return None
    is_labelled = _LABEL.match(_LIST_MARKER.sub("", line).strip(_MARKUP))
    if " " in bare:
        is_explicit = is_labelled or f"`{bare}`" in line
        is_intro = _SMALL_WORD.search(bare) and line.rstrip(" *").endswith(":")
        is_sentence = _SENTENCE_START.match(bare) or is_intro or bare.split()[-1] in known
        is_short = len(bare.split()) <= _MAX_WORDS
        is_path = re.search(r"\w\.[A-Za-z]\w{0,7}$", bare) or _is_file_name(bare)
        return bare if is_path and is_short and (is_explicit or not is_sentence) else None
    if is_labelled or _is_file_name(bare):
        return bare
    # A formatted name with an unknown suffix is more likely a heading, such as `Stack.push`.
    is_member = "/" not in bare and line.strip() != bare and re.match(r"[A-Z]", bare)
    return bare if re.fullmatch(r".*[^.][./].*[A-Za-z]\w*", bare) and not is_member else None


def paths_in_sentence(line: str, known: Collection[str]) -> list[str]:
    paths, line = [], line[:1000]
    for match in _QUOTED.finditer(line):
        name = "".join(match.groups("")).removeprefix("./")
        if name in known or (_is_file_name(name) and path_alone(name, known)):
            paths.append(name)
            line = line.replace(match[0], " ")
    words = [
        word.lstrip("(`*'\"").rstrip(".,:;!?)`*'\"").removeprefix("./") for word in line.split()
    ]
    while words:
        sizes = range(min(_MAX_WORDS, len(words)), 0, -1)
        size = next((n for n in sizes if " ".join(words[:n]) in known), 0)
        if size or (_is_file_name(words[0]) and not re.fullmatch(r"[A-Z]\w+\.js", words[0])):
            paths.append(" ".join(words[: size or 1]))
        del words[: size or 1]
    return list(dict.fromkeys(paths))


def _is_file_name(path: str) -> bool:
    name = PurePosixPath(path).name
    is_known_kind = "." in name and languages.of(name) is not languages.UNKNOWN
    return is_known_kind or bool(_WELL_KNOWN_NAME.fullmatch(name))
