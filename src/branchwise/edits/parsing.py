"""Parse a model's reply into edits: SEARCH and REPLACE blocks, diffs, and code in fences."""

import re
from collections.abc import Collection
from dataclasses import replace

from branchwise.edits import languages, reply_diffs
from branchwise.edits.diff_parsing import parse_diff
from branchwise.edits.edit import Change, Edit, Rejected
from branchwise.edits.paths import path_alone, paths_in_sentence
from branchwise.edits.whole_file import defined_names
from branchwise.models import fences
from branchwise.models.fences import Fence
from branchwise.models.replies import without_reasoning

_SEARCH = re.compile(r"(\s*)(<{5,9}) ?SEARCH\s*")
_DIVIDER = re.compile(r"={5,9}\s*")
_REPLACE = re.compile(r"\s*>{5,9} ?REPLACE\s*(`{3,}\s*)?")
_BLOCK = "<<<<<<< SEARCH"  # the line that a block is collapsed to
_DIFF = "@@"  # and the line that stands for each of a diff's
_FENCE_LINE = re.compile(r"\s*(`{3,}|~{3,})[\w+#-]*\s*")
_NAME_IN_INFO = re.compile(r"""(?:title|file|filename|path)=(?:"([^"]+)"|(\S+))|[:\s]([^=]+)$""")
_NAME_IN_COMMENT = re.compile(r"\s*(?:#|//|--|/\*|<!--) *(.*?) *(?:\*/|-->)?")
_ABOUT_RUNNING = re.compile(r"(?i)\b(output|prints?|run|running|usage|example)\b")
_IMPORT_OR_CONSTANT = re.compile(r"(import|from) \w.*|[A-Z_][A-Z\d_]* *[:=].*|#.*|")


def parse(reply: str, known: Collection[str], default: str | None) -> list[Change]:
    """Return a reply's edits in order.

    `known` are the paths of existing files. An edit that names no file goes to `default`.
    """
    lines, blocks = _extract_blocks(fences.split(without_reasoning(reply)))
    diffs = list(reply_diffs.find(lines, known))
    for diff in diffs:
        lines[diff.start : diff.end] = [_DIFF] * (diff.end - diff.start)
    # A diff with no header may only illustrate the code that the reply gives.
    is_patch = any(diff.has_header for diff in diffs)
    edits = _edits(lines, blocks, known, default, takes_unnamed=not is_patch)
    given, changes = {edit.path for edit in edits}, list[Change](edits)
    for diff in diffs:
        path = diff.path or (None if edits else default)
        if diff.has_header or path:
            changes += [c for c in parse_diff(diff.lines, known, path) if c.path not in given]
    return changes


def _edits(
    lines: list[str],
    blocks: dict[int, Edit],
    known: Collection[str],
    default: str | None,
    takes_unnamed: bool,
) -> list[Edit]:
    """Give the blocks their paths, and read the fences that hold code."""
    edits: dict[int, Edit] = {}
    path, start = default, 0
    for number, (index, block) in enumerate(blocks.items(), 1):
        path = _block_path(lines[start:index], block, known) or path
        if path is None:
            raise Rejected(f"Block {number} names no file. Put the path on the line above it.")
        edits[index], start = replace(block, path=path), index + 1
    in_blocks, start = {edit.path for edit in edits.values()}, 0
    unnamed: dict[int, list[str]] = {}
    for fence in fences.find(lines):
        above = fence.lead or next(filter(str.strip, reversed(lines[start : fence.start])), "")
        start = fence.end
        if _BLOCK in fence.lines or not (fence.closed or any(map(str.strip, fence.lines))):
            continue
        if edit := _labelled(fence, above, known) or _introduced(fence, above, known, in_blocks):
            edits[fence.start] = edit
        elif default and takes_unnamed and _fits_language(fence, default):
            unnamed[fence.start] = fence.lines
    if default and all(edit.path != default for edit in edits.values()):
        chosen = _choose_fences(unnamed, default)
        if unnamed and not chosen and not edits:
            chosen = [max(unnamed, key=lambda index: len(unnamed[index]))]
        edits |= {index: Edit(default, None, unnamed[index]) for index in chosen}
    return [edits[index] for index in sorted(edits)]


def _extract_blocks(lines: list[str]) -> tuple[list[str], dict[int, Edit]]:
    """Collapse each block to one line, so that the fences inside it are not parsed.

    Return the remaining lines, and the blocks by the index of their line.
    """
    rest: list[str] = []
    blocks: dict[int, Edit] = {}
    remaining = iter(lines)
    for line in remaining:
        number = len(blocks) + 1
        if _REPLACE.fullmatch(line):
            raise Rejected(f"Block {number} lacks its <<<<<<< SEARCH line.")
        if not (opening := _SEARCH.fullmatch(line)):
            rest.append(line)
            continue
        body, closing = [], None
        for inner in remaining:
            if (closing := _REPLACE.fullmatch(inner)) or _SEARCH.fullmatch(inner):
                break
            body.append(inner)
        if opening[1] + "=" * len(opening[2]) in body:  # the whole block is indented
            body = [inner.removeprefix(opening[1]) for inner in body]
        # Prefer a divider as long as the opening marker. Else skip the underlines of headings.
        candidates = [i for i, inner in enumerate(body) if _DIVIDER.fullmatch(inner)]
        dividers = [i for i in candidates if len(body[i].rstrip()) == len(opening[2])] or [
            i for i in candidates if i == 0 or len(body[i].rstrip()) != len(body[i - 1].rstrip())
        ]
        if not closing or not dividers:
            raise Rejected(f"Block {number} lacks its ======= or >>>>>>> REPLACE line.")
        split = dividers[0]
        blocks[len(rest)] = Edit("", body[:split], body[split + 1 :], body[split].rstrip())
        rest += [_BLOCK, closing[1]] if closing[1] else [_BLOCK]
    return rest, blocks


def _block_path(above: list[str], block: Edit, known: Collection[str]) -> str | None:
    """Find a block's path in the text between it and the previous block."""
    texts = [line for line in above if line.strip() and not _FENCE_LINE.fullmatch(line)]
    if not texts:
        return None
    last = re.sub(r"^\s*(`{3,}\w*[: ]|//)|`{3,}\w*$", "", texts[-1])
    if path := path_alone(last, known):
        return path
    is_new = not any(map(str.strip, block.search or ()))
    if is_new and re.fullmatch(r"[\w-]+", last.strip(" `*")):
        return last.strip(" `*")
    mentions = [path for path in paths_in_sentence(last, known) if path in known or is_new]
    earlier = (path_alone(line, known) for line in reversed(texts[-3:]))
    heading = next((path for path in earlier if path and (path in known or is_new)), None)
    if heading is None and len(mentions) > 1:
        raise Rejected(_ambiguous_path(mentions))
    return heading or next(iter(mentions), None)


def _labelled(fence: Fence, above: str, known: Collection[str]) -> Edit | None:
    """Read a fence whose path stands alone above it, in its label, or on its first line."""
    first = fence.lines[0].strip() if fence.lines else ""
    path = path_alone(above, known)
    if first in known and path in (None, first):
        return Edit(first, None, fence.lines[1:])
    if titled := _NAME_IN_INFO.search(fence.info):
        path = path_alone("".join(titled.groups("")), known) or path
    elif "." in fence.info or fence.info in known:
        path = path or next(iter(paths_in_sentence(fence.info, known)), None)
    if path is None and first.startswith("#!") and re.fullmatch(r"[a-z][\w-]*", above.strip(" `*")):
        path = above.strip(" `*")
    if path is None and (comment := _NAME_IN_COMMENT.fullmatch(first)):
        path = path_alone(comment[1], known)
        if path and paths_in_sentence(comment[1], known) == [path] and _fits_language(fence, path):
            return Edit(path, None, fence.lines[1:])
        return None
    is_command = languages.named(fence.language) is languages.SHELL or fence.language == "output"
    if path is None or (is_command and languages.of(path).free_spacing):
        return None
    return Edit(path, None, fence.lines)


def _introduced(fence: Fence, above: str, known: Collection[str], skip: set[str]) -> Edit | None:
    """Read a fence whose path is in the sentence above it."""
    if _ABOUT_RUNNING.search(above) and fence.language in ("", "text", "sh", "bash", "console"):
        return None
    paths = [path for path in paths_in_sentence(above, known) if _fits_language(fence, path)]
    if len(paths) > 1:
        raise Rejected(_ambiguous_path(paths))
    return Edit(paths[0], None, fence.lines) if paths and paths[0] not in skip else None


def _ambiguous_path(paths: list[str]) -> str:
    return f"It is unclear whether {' or '.join(paths[:3])} is meant. Put the path alone on a line."


def _fits_language(fence: Fence, path: str) -> bool:
    """Check whether a fence's label allows it to hold the file at `path`."""
    given, wanted = languages.named(fence.language), languages.of(path)
    if not fence.language or path.lower().endswith(f".{fence.language}"):
        return True
    if given is languages.TEXT:
        return not wanted.free_spacing and wanted is not languages.SHELL
    return given is wanted and fence.language != "output"


def _choose_fences(codes: dict[int, list[str]], path: str) -> list[int]:
    """Choose among fences without a path. Skip examples, tests, and code redefined later."""
    language, chosen = languages.of(path), list[int]()
    later: set[str] = set()
    for index, lines in reversed(codes.items()):
        if language is not languages.PYTHON:
            names = set(defined_names(lines, language))
        elif all(map(_IMPORT_OR_CONSTANT.fullmatch, lines)):
            names = {line.partition("=")[0] for line in lines if line[:1] not in "#"}
        else:
            names = set(re.findall(r"(?m)^\s*(?:async def|def|class) (\w+)", "\n".join(lines)))
        is_test = "test" not in path and any(name.lower().startswith("test") for name in names)
        if not names <= later and not (is_test and len(codes) > 1):
            chosen.append(index)
            later |= names
    return chosen
