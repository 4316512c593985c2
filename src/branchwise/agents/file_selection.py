"""Picks the files that matter for a request, from a repository of any size."""

import math
import os
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import PurePosixPath

from branchwise.repo import git
from branchwise.repo.git.repository import SUBMODULE, Repository
from branchwise.repo.policy import EditPolicy
from branchwise.repo.runners import is_code

_WORD = re.compile(r"[A-Za-z_][A-Za-z0-9_]{3,}")
_GENERATED = re.compile(
    r"(^|/)(\.|LICEN[CS]E)|\.(lock|sum|svg|min\.js|map|csv|jsonl)$|-lock\.json$"
)
_MOST_EXCERPTED = 3  # a file that does not fit is shown in part only if it ranks this high
_MOST_MAPPED = 30
_MOST_WORDS, _MOST_FILES, _MOST_SIZE, _WINDOW = 60, 12, 2_000_000, 40


@dataclass(frozen=True)
class ShownFile:
    path: str
    text: str
    whole: bool


@dataclass(frozen=True)
class FileContext:
    files: list[ShownFile]  # the most relevant first
    others: list[str]  # the paths of the next most relevant
    sizes: dict[str, int]  # of all files but the hidden
    map: str


async def view(
    repository: Repository,
    policy: EditPolicy,
    commit: str,
    request: str,
    commands: list[str],
    room: int,
) -> FileContext:
    """As many editable files as fit into `room` characters."""
    everything, by_blob = await repository.files(commit), await repository.sizes(commit)
    sizes = {path: by_blob[file.blob] for path, file in everything.items() if file.blob in by_blob}
    is_whole = all(path in sizes or file.mode == SUBMODULE for path, file in everything.items())
    sizes = {path: size for path, size in sizes.items() if not policy.is_hidden(path)}
    paths = [
        path
        for path, size in sizes.items()
        if everything[path].mode.startswith("100") and size < _MOST_SIZE
        and not policy.objection(path)
        and (not _GENERATED.search(path) or path in request or policy.edit)
    ]  # fmt: skip
    # What the metric's own scripts mention is what the metric measures.
    named = [path for path in policy.named(commands) if sizes.get(path, math.inf) < 100_000]
    scripts = [await repository.text(everything[path]) or "" for path in named]
    words = list(dict.fromkeys(_WORD.findall(" ".join([request, *scripts]))))
    hits = await _hits(repository, commit, words, None if is_whole else paths)
    ranked = _ranked(paths, hits, request, words, repository.folder)
    shown: dict[str, ShownFile] = {}
    for place, path in enumerate(ranked[: 3 * _MOST_FILES]):
        fits = sizes[path] <= room
        wanted = len(shown) < _MOST_FILES and (fits or (place < _MOST_EXCERPTED and room > 2000))
        if wanted and (text := await repository.text(everything[path])) is not None:
            shown[path] = ShownFile(
                path, text if fits else _excerpts(text, words, room * 3 // 4), fits
            )
            room -= len(shown[path].text)
    others = [path for path in ranked if path not in shown][:30]
    first = [*named, *(path for path in sizes if path in request), *filter(is_code, ranked)]
    return FileContext(list(shown.values()), others, sizes, _map(sizes, first))


def _map(sizes: dict[str, int], first: list[str]) -> str:
    """A line for each folder that has files of note, and a count of the others."""
    noted = set(sizes if len(sizes) <= _MOST_MAPPED else [*dict.fromkeys(first)][:_MOST_MAPPED])
    listed, others = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    for path in sorted(noted):
        folder, _, name = path.rpartition("/")
        listed[folder].append(f"{name} {sizes[path] // 1000}K" if sizes[path] > 2000 else name)
    for path in sorted(sizes.keys() - noted):
        folder = path.rpartition("/")[0]
        folder = folder if folder in listed else folder.partition("/")[0]
        others[folder].append(path.removeprefix(f"{folder}/"))
    for folder, names in sorted(others.items(), key=lambda item: -len(item[1]))[:20]:
        count = f"{len(names):,} {'more' if listed[folder] else 'files'}"
        listed[folder] += names if len(names) <= 2 else [count]
    lines = (f"{folder or '.'}/: {', '.join(names)}" for folder, names in sorted(listed.items()))
    return "\n".join(["Files:", *lines])


async def _hits(
    repository: Repository, commit: str, words: list[str], among: list[str] | None
) -> set[tuple[str, str]]:
    """Which file holds which word. `among` keeps git from fetching what a partial clone lacks."""
    # Identifiers say more than plain words.
    chosen = sorted(words, key=lambda word: word.isalpha() and word[1:].islower())[:_MOST_WORDS]
    options = ["-IowFz", "--no-line-number", "--no-column", *(f"-e{word}" for word in chosen)]
    batches = [[]] if among is None else [among[i : i + 500] for i in range(0, len(among), 500)]
    hits = set()
    for batch in batches if words else ():
        found = await git.attempt(repository.top, "grep", *options, commit, "--", *batch)
        hits.update(re.findall(rf"(?m)^{commit}:(.*)\0(\w+)$", os.fsdecode(found.stdout)))
    return hits


def _ranked(
    paths: list[str], hits: set[tuple[str, str]], request: str, words: list[str], folder: str
) -> list[str]:
    spread, scores = Counter(word for _, word in hits), defaultdict[str, float](float)
    for path, word in sorted(hits):  # a rare word says more than a common one
        scores[path] += math.log(1 + len(paths) / spread[word])
    lowered = {word.lower() for word in words}

    def relevance(path: str) -> tuple[float, str]:
        name = PurePosixPath(path)
        named = 100 * (path in request) + 30 * (name.name in request)
        named += 15 * (name.stem.lower() in lowered)
        weight = 0.3 if name.suffix in (".md", ".rst", ".txt") else 1.0
        return -(named + weight * (1 + scores[path] + path.startswith(folder))), path

    return sorted(paths, key=relevance)


def _excerpts(text: str, words: list[str], room: int) -> str:
    """The stretches of a large file in which the request's rarest words occur."""
    lines = text.split("\n")
    windows = ["\n".join(lines[i : i + _WINDOW]) for i in range(0, len(lines), _WINDOW)]
    found = [set(_WORD.findall(window)) & set(words) for window in windows]
    spread = Counter(word for each in found for word in each)
    worth = [sum(1 / spread[word] for word in sorted(each)) for each in found]
    best, kept = sorted(range(len(windows)), key=lambda i: -worth[i]), list[int]()
    for i in dict.fromkeys(j for hit in best for j in (hit, hit + 1) if j < len(windows)):
        if (room := room - len(windows[i])) < 0 and kept:
            break
        kept.append(i)
    gaps = {i: "[...]\n" for i in kept if i and i - 1 not in kept}
    return "\n".join([*(gaps.get(i, "") + windows[i][:20_000] for i in sorted(kept)), "[...]"])
