"""Pick the files of a repository that are most relevant to a request."""

import math
import os
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import PurePosixPath

from branchwise.agents.context.instructions import is_instructions
from branchwise.agents.context.ranking import fit, word_scorer
from branchwise.repo import git
from branchwise.repo.git.repository import SUBMODULE, Repository
from branchwise.repo.policy import EditPolicy
from branchwise.repo.runners import is_code

_WORD = re.compile(r"[A-Za-z_][A-Za-z0-9_]{3,}")
_GENERATED = re.compile(
    r"(^|/)(\.|LICEN[CS]E)|\.(lock|sum|svg|min\.js|map|csv|jsonl)$|-lock\.json$"
)
_MAX_EXCERPTED = 3  # a file that does not fit is shown in part only if it ranks this high
_MAX_MAPPED, _FEATURED = 30, 12  # the files of a map that names all, and of one that cannot
_MAX_WORDS, _MAX_FILES, _MAX_FILE_BYTES, _WINDOW_LINES = 60, 12, 2_000_000, 40


@dataclass(frozen=True)
class ShownFile:
    """Hold a file's text, or an excerpt of it, for a prompt."""

    path: str
    text: str
    whole: bool


@dataclass(frozen=True)
class FileContext:
    """Describe a repository to a model. Prompt templates read these fields by name."""

    files: list[ShownFile]  # the most relevant first
    others: list[str]  # the paths of the next most relevant
    sizes: dict[str, int]  # in bytes, of every file that is not hidden
    map: str  # an overview of the repository's folders
    instructions: str = ""  # the project's own, for the working folder


async def select_files(
    repository: Repository,
    policy: EditPolicy,
    commit: str,
    request: str,
    commands: list[str],
    budget: int,
) -> FileContext:
    """Select the most relevant editable files that fit in `budget` characters."""
    everything, by_blob = await repository.files(commit), await repository.sizes(commit)
    sizes = {path: by_blob[file.blob] for path, file in everything.items() if file.blob in by_blob}
    has_all_blobs = all(
        path in sizes or file.mode == SUBMODULE for path, file in everything.items()
    )
    sizes = {path: size for path, size in sizes.items() if not policy.is_hidden(path)}
    paths = [
        path
        for path, size in sizes.items()
        if everything[path].is_regular and size < _MAX_FILE_BYTES
        and policy.is_editable(path)
        and (not _is_seldom_edited(path) or path in request or policy.edit)
    ]  # fmt: skip
    # Scripts named in the commands usually mention the code under test, so search for their words.
    named = [path for path in policy.named_by(commands) if sizes.get(path, math.inf) < 100_000]
    scripts = [await repository.text(everything[path]) or "" for path in named]
    words = list(dict.fromkeys(_WORD.findall(" ".join([request, *scripts]))))
    hits = await _grep(repository, commit, words, None if has_all_blobs else paths)
    ranked = _rank(paths, hits, request, words, repository.folder)
    shown: dict[str, ShownFile] = {}
    for rank, path in enumerate(ranked[: 3 * _MAX_FILES]):
        fits = sizes[path] <= budget
        wanted = len(shown) < _MAX_FILES and (fits or (rank < _MAX_EXCERPTED and budget > 2000))
        if wanted and (text := await repository.text(everything[path])) is not None:
            shown[path] = ShownFile(
                path, text if fits else _best_windows(text, words, budget * 3 // 4), fits
            )
            budget -= len(shown[path].text)
    others = [path for path in ranked if path not in shown][:30]
    preferred = [*named, *(path for path in sizes if path in request), *filter(is_code, ranked)]
    return FileContext(list(shown.values()), others, sizes, _file_map(sizes, preferred))


def _is_seldom_edited(path: str) -> bool:
    return bool(_GENERATED.search(path)) or is_instructions(path)


def _file_map(sizes: dict[str, int], preferred: list[str]) -> str:
    """List the preferred files by folder, with their sizes, and count the other files."""
    featured = set(sizes if len(sizes) <= _MAX_MAPPED else [*dict.fromkeys(preferred)][:_FEATURED])
    listed, others = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    for path in sorted(featured):
        folder, _, name = path.rpartition("/")
        listed[folder].append(f"{name} {sizes[path] // 1000}K" if sizes[path] > 2000 else name)
    for path in sorted(sizes.keys() - featured):
        folder = path.rpartition("/")[0]
        folder = folder if folder in listed else folder.partition("/")[0]
        others[folder].append(path.removeprefix(f"{folder}/"))
    for folder, names in sorted(others.items(), key=lambda item: -len(item[1]))[:20]:
        count = f"{len(names):,} {'more' if listed[folder] else 'files'}"
        listed[folder] += names if len(names) <= 2 else [count]
    lines = (f"{folder or '.'}/: {', '.join(names)}" for folder, names in sorted(listed.items()))
    return "\n".join(["Files:", *lines])


async def _grep(
    repository: Repository, commit: str, words: list[str], among: list[str] | None
) -> dict[str, set[str]]:
    """Map each file to the words that it contains.

    `among` limits the search, so that git does not fetch the files that a partial clone lacks.
    """
    # Prefer identifiers to plain words, since they are more specific.
    chosen = sorted(words, key=lambda word: word.isalpha() and word[1:].islower())[:_MAX_WORDS]
    options = ["-IowFz", "--no-line-number", "--no-column", *(f"-e{word}" for word in chosen)]
    batches = [[]] if among is None else [among[i : i + 500] for i in range(0, len(among), 500)]
    hits = defaultdict[str, set[str]](set)
    for batch in batches if words else ():
        result = await git.attempt(repository.top, "grep", *options, commit, "--", *batch)
        for path, word in re.findall(rf"(?m)^{commit}:(.*)\0(\w+)$", os.fsdecode(result.stdout)):
            hits[path].add(word)
    return hits


def _rank(
    paths: list[str], hits: dict[str, set[str]], request: str, words: list[str], folder: str
) -> list[str]:
    """Sort paths by relevance. A file that the request names comes before one that shares words."""
    score = word_scorer(hits.values(), lambda files: math.log(1 + len(paths) / files))
    lowered = {word.lower() for word in words}
    # A name that many files share, such as `utils.py`, says little about each of them.
    namesakes = Counter(PurePosixPath(path).name for path in paths)

    def relevance(path: str) -> tuple[float, str]:
        name = PurePosixPath(path)
        by_name = 30 * (name.name in request) + 15 * (name.stem.lower() in lowered)
        named = 100 * (path in request) + by_name / namesakes[name.name]
        weight = 0.3 if name.suffix in (".md", ".rst", ".txt") else 1.0
        return -(named + weight * (1 + score(hits.get(path, ())) + path.startswith(folder))), path

    return sorted(paths, key=relevance)


def _best_windows(text: str, words: list[str], budget: int) -> str:
    """Cut a large file down to the windows of lines that contain the request's rarest words."""
    lines = text.split("\n")
    windows = ["\n".join(lines[i : i + _WINDOW_LINES]) for i in range(0, len(lines), _WINDOW_LINES)]
    matches = [set(_WORD.findall(window)) & set(words) for window in windows]
    score = word_scorer(matches, lambda count: 1 / count)
    best = sorted(range(len(windows)), key=lambda i: -score(matches[i]))
    # A definition may run past the end of its window, so each window brings the next one.
    order = dict.fromkeys(j for i in best for j in (i, i + 1) if j < len(windows))
    # Capping the size keeps the best window even if it alone exceeds the budget.
    kept = fit(order, lambda i: min(len(windows[i]), budget), budget, max_skips=0)
    gaps = {i: "[...]\n" for i in kept if i and i - 1 not in kept}
    return "\n".join([*(gaps.get(i, "") + windows[i][:20_000] for i in sorted(kept)), "[...]"])
