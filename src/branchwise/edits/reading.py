"""Reading a reply's edits: SEARCH and REPLACE blocks, and code in fences."""

import re
from collections.abc import Collection
from dataclasses import replace

from branchwise.edits import languages, names, omissions
from branchwise.edits.edit import USE_BLOCKS, Edit, Rejected
from branchwise.models import fences
from branchwise.models.fences import Fence
from branchwise.models.replies import without_reasoning

_SEARCH = re.compile(r"(\s*)(<{5,9}) ?SEARCH\s*")
_DIVIDER = re.compile(r"={5,9}\s*")
_REPLACE = re.compile(r"\s*>{5,9} ?REPLACE\s*(`{3,}\s*)?")
_STAND_IN = "<<<<<<< SEARCH"
_FENCE_LINE = re.compile(r"\s*(`{3,}|~{3,})[\w+#-]*\s*")
_NAME_IN_INFO = re.compile(r"""(?:title|file|filename|path)=(?:"([^"]+)"|(\S+))|[:\s]([^=]+)$""")
_NAME_IN_COMMENT = re.compile(r"\s*(?:#|//|--|/\*|<!--) *(.*?) *(?:\*/|-->)?")
_ABOUT_RUNNING = re.compile(r"(?i)\b(output|prints?|run|running|usage|example)\b")
_SUPPLY = re.compile(r"(import|from) \w.*|[A-Z_][A-Z\d_]* *[:=].*|#.*|")


def parse(reply: str, known: Collection[str], default: str | None) -> list[Edit]:
    """`default` is the file meant by an edit that names none."""
    lines, blocks = _without_blocks(fences.split(without_reasoning(reply)))
    edits: dict[int, Edit] = {}
    unnamed: dict[int, list[str]] = {}
    path, floor = default, 0
    for number, (index, block) in enumerate(blocks.items(), 1):
        path = _block_path(lines[floor:index], block, known) or path
        if path is None:
            raise Rejected(f"Block {number} has no file's path on the line above it.")
        edits[index], floor = replace(block, path=path), index + 1
    in_blocks, floor = {edit.path for edit in edits.values()}, 0
    for fence in fences.find(lines):
        above = fence.lead or next(filter(str.strip, reversed(lines[floor : fence.start])), "")
        floor = fence.end
        if _STAND_IN in fence.lines or not (fence.closed or any(map(str.strip, fence.lines))):
            continue
        if whole := _stated(fence, above, known) or _mentioned(fence, above, known, in_blocks):
            if fence.language in ("diff", "patch") and not whole.path.endswith(fence.language):
                raise Rejected(f"The edit of {whole.path} is a diff. {USE_BLOCKS}")
            edits[fence.start] = whole
        elif default and _suits(fence, default):
            unnamed[fence.start] = fence.lines
    if default and all(edit.path != default for edit in edits.values()):
        chosen = _defining(unnamed, default)
        if unnamed and not chosen and not edits:
            chosen = [max(unnamed, key=lambda index: len(unnamed[index]))]
        edits |= {index: Edit(default, None, unnamed[index]) for index in chosen}
    return [edits[index] for index in sorted(edits)]


def _without_blocks(lines: list[str]) -> tuple[list[str], dict[int, Edit]]:
    """One line stands in for each block, so that fences within blocks confuse nothing."""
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
        policy = [i for i, inner in enumerate(body) if _DIVIDER.fullmatch(inner)]
        cuts = [i for i in policy if len(body[i].rstrip()) == len(opening[2])] or [
            i for i in policy if i == 0 or len(body[i].rstrip()) != len(body[i - 1].rstrip())
        ]
        if not closing or not cuts:
            raise Rejected(f"Block {number} lacks its ======= or >>>>>>> REPLACE line.")
        blocks[len(rest)] = Edit("", body[: cuts[0]], body[cuts[0] + 1 :], body[cuts[0]].rstrip())
        rest += [_STAND_IN, closing[1]] if closing[1] else [_STAND_IN]
    return rest, blocks


def _block_path(above: list[str], block: Edit, known: Collection[str]) -> str | None:
    """The file that the text since the last block names."""
    texts = [line for line in above if line.strip() and not _FENCE_LINE.fullmatch(line)]
    if not texts:
        return None
    last = re.sub(r"^\s*(`{3,}\w*[: ]|//)|`{3,}\w*$", "", texts[-1])
    if path := names.stated(last, known):
        return path
    is_new = not any(map(str.strip, block.search or ()))
    if is_new and re.fullmatch(r"[\w-]+", last.strip(" `*")):
        return last.strip(" `*")
    mentions = names.mentioned(last, known)
    mentions = [path for path in mentions if path in known or is_new]
    earlier = (names.stated(line, known) for line in reversed(texts[-3:]))
    heading = next((path for path in earlier if path and (path in known or is_new)), None)
    if heading is None and len(mentions) > 1:
        raise Rejected(_unclear(mentions))
    return heading or next(iter(mentions), None)


def _stated(fence: Fence, above: str, known: Collection[str]) -> Edit | None:
    """A file whose path stands alone above its fence, on it, or on its first line."""
    first = fence.lines[0].strip() if fence.lines else ""
    path = names.stated(above, known)
    if first in known and path in (None, first):
        return Edit(first, None, fence.lines[1:])
    if titled := _NAME_IN_INFO.search(fence.info):
        path = names.stated("".join(titled.groups("")), known) or path
    elif "." in fence.info or fence.info in known:
        path = path or next(iter(names.mentioned(fence.info, known)), None)
    if path is None and first.startswith("#!") and re.fullmatch(r"[a-z][\w-]*", above.strip(" `*")):
        path = above.strip(" `*")
    if path is None and (comment := _NAME_IN_COMMENT.fullmatch(first)):
        path = names.stated(comment[1], known)
        if path and names.mentioned(comment[1], known) == [path] and _suits(fence, path):
            return Edit(path, None, fence.lines[1:])
        return None
    is_command = languages.named(fence.language) is languages.SHELL or fence.language == "output"
    if path is None or (is_command and languages.of(path).free_spacing):
        return None
    return Edit(path, None, fence.lines)


def _mentioned(
    fence: Fence, above: str, known: Collection[str], in_blocks: set[str]
) -> Edit | None:
    """A file that the sentence above its fence speaks of."""
    if _ABOUT_RUNNING.search(above) and fence.language in ("", "text", "sh", "bash", "console"):
        return None
    paths = [path for path in names.mentioned(above, known) if _suits(fence, path)]
    if len(paths) > 1:
        raise Rejected(_unclear(paths))
    return Edit(paths[0], None, fence.lines) if paths and paths[0] not in in_blocks else None


def _unclear(paths: list[str]) -> str:
    return f"It is unclear whether {' or '.join(paths[:3])} is meant. Put the path alone on a line."


def _suits(fence: Fence, path: str) -> bool:
    given, wanted = languages.named(fence.language), languages.of(path)
    if fence.language in ("", "diff", "patch") or path.lower().endswith(f".{fence.language}"):
        return fence.language not in ("diff", "patch")
    if given is languages.TEXT:
        return not wanted.free_spacing and wanted is not languages.SHELL
    return given is wanted and fence.language != "output"


def _defining(codes: dict[int, list[str]], path: str) -> list[int]:
    """Of code that names no file: not examples or tests, nor what later code corrects."""
    language, chosen = languages.of(path), list[int]()
    later: set[str] = set()
    for index, lines in reversed(codes.items()):
        if language is not languages.PYTHON:
            found = set(omissions.defined(lines, language))
        elif all(map(_SUPPLY.fullmatch, lines)):
            found = {line.partition("=")[0] for line in lines if line[:1] not in "#"}
        else:
            found = set(re.findall(r"(?m)^\s*(?:async def|def|class) (\w+)", "\n".join(lines)))
        is_test = "test" not in path and any(name.lower().startswith("test") for name in found)
        if not found <= later and not (is_test and len(codes) > 1):
            chosen.append(index)
            later |= found
    return chosen
