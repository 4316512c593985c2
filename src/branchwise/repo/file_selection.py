"""Picks the files that matter for a request, from a repository of any size."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import PurePosixPath

from branchwise.repo import git
from branchwise.repo.git.repository import File, Repository
from branchwise.repo.protection import Rules

_WORD = re.compile(r"[A-Za-z_][A-Za-z0-9_]{3,}")
_GENERATED = re.compile(
    r"(^|/)(\.|LICEN[CS]E)|\.(lock|sum|svg|min\.js|map|csv|jsonl)$|-lock\.json$"
)
_MOST_EXCERPTED = 3  # a file that does not fit is shown in part only if it ranks this high
_MOST_WORDS, _MOST_FILES, _MOST_SIZE, _WINDOW = 60, 12, 2_000_000, 40


@dataclass(frozen=True)
class Shown:
    path: str
    text: str
    whole: bool


@dataclass(frozen=True)
class View:
    files: list[Shown]  # the most relevant first
    others: list[str]  # the paths of the next most relevant


async def view(
    repository: Repository, rules: Rules, commit: str, request: str, commands: list[str], room: int
) -> View:
    """As many editable files as fit into `room` characters."""
    everything = await repository.files(commit)
    files = {
        path: file
        for path, file in everything.items()
        if file.mode.startswith("100") and file.size < _MOST_SIZE and not rules.objection(path)
        and (not _GENERATED.search(path) or path in request or rules.edit)
    }  # fmt: skip
    # What the metric's own scripts mention is what the metric measures.
    scripts = [
        await repository.text(everything[p]) or ""
        for p in rules.named(commands)
        if p in everything and everything[p].size < 100_000
    ]
    words = list(dict.fromkeys(_WORD.findall(" ".join([request, *scripts]))))
    ranked = await _ranked(repository, commit, files, request, words)
    shown: list[Shown] = []
    for path in ranked[: 3 * _MOST_FILES]:
        fits = files[path].size <= room
        if len(shown) < _MOST_FILES and (
            fits or (path in ranked[:_MOST_EXCERPTED] and room > 2000)
        ):
            text = await repository.text(files[path])
            if text is not None:
                shown.append(
                    Shown(path, text if fits else _excerpts(text, words, room * 3 // 4), fits)
                )
                room -= len(shown[-1].text)
    paths = {each.path for each in shown}
    return View(shown, [path for path in ranked if path not in paths][:30])


async def _ranked(
    repository: Repository, commit: str, files: dict[str, File], request: str, words: list[str]
) -> list[str]:
    scores: Counter[str] = Counter()
    if len(files) > 1 and words:
        # Identifiers say more than plain words, and rare words more than common ones.
        chosen = sorted(words, key=lambda word: word.isalpha() and word[1:].islower())[:_MOST_WORDS]
        patterns = [part for word in chosen for part in ("-e", word)]
        found = await git.attempt(
            repository.top,
            "grep",
            "-I",
            "-o",
            "-w",
            "-F",
            "-z",
            "--no-line-number",
            "--no-column",
            *patterns,
            commit,
        )
        hits = {
            tuple(line[len(commit) + 1 :].split("\0"))
            for line in found.stdout.decode(errors="surrogateescape").split("\n")
            if "\0" in line
        }
        spread = Counter(hit[-1] for hit in hits)
        for hit in sorted(hits):
            scores[hit[0]] += math.log(1 + len(files) / spread[hit[-1]])  # type: ignore[assignment]
    lowered = {word.lower() for word in words}

    def relevance(path: str) -> tuple[float, str]:
        name = PurePosixPath(path)
        named = (
            100 * (path in request)
            + 30 * (name.name in request)
            + 15 * (name.stem.lower() in lowered)
        )
        weight = 0.3 if name.suffix in (".md", ".rst", ".txt") else 1.0
        return -(named + weight * (1 + scores[path] + path.startswith(repository.folder))), path

    return sorted(files, key=relevance)


def _excerpts(text: str, words: list[str], room: int) -> str:
    """The stretches of a large file in which the request's rarest words occur."""
    lines = text.split("\n")
    windows = ["\n".join(lines[i : i + _WINDOW]) for i in range(0, len(lines), _WINDOW)]
    found = [set(_WORD.findall(window)) & set(words) for window in windows]
    spread = Counter(word for each in found for word in each)
    best = sorted(
        range(len(windows)), key=lambda i: -sum(1 / spread[word] for word in sorted(found[i]))
    )
    kept: list[int] = []
    for i in dict.fromkeys(j for hit in best for j in (hit, hit + 1) if j < len(windows)):
        if (room := room - len(windows[i])) < 0 and kept:
            break
        kept.append(i)
    return (
        "\n".join(
            ("" if i == 0 or i - 1 in kept else "[...]\n") + windows[i][:20_000]
            for i in sorted(kept)
        )
        + "\n[...]"
    )
