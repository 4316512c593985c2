"""Learn from a repository's log how its subjects are written, and write one more like them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

from branchwise.repo import git, runners, verbs
from branchwise.repo.git.repository import Repository

_MAX_COMMITS, _MAX_PATHS = 100, 20
_MIN_COMMITS = 3  # from which a habit can be told
_USUAL_LENGTH = 72
_NAME = r"[\w./+-]+(?:, ?[\w./+-]+)*"
_TICKET = re.compile(r"^[\[(]?(?:(?:[A-Z][A-Z0-9]+|gh|bpo)-|#)\d+[\])]?[: -]+")
_PREFIX = re.compile(
    rf"^(?:({_NAME})(?:\(([^()]+)\))?!?: +|\[({_NAME})\] +|([^\w\s\"'`(\[]+|:\w+:) +)"
)
_GENERATED = re.compile(r'Revert "|Merge |(fixup|squash|amend)! |Initial commit$')
# How logs mark each kind of change. The first spelling is that of Conventional Commits.
_KINDS = {
    "fix": ("fix", "bug", "bugfix", "🐛", ":bug:"),
    "feat": ("feat", "feature", "enh", "✨", ":sparkles:"),
    "perf": ("perf", "enh", "⚡️", "⚡", ":zap:"),
}
_TYPES = {
    *(name for names in _KINDS.values() for name in names),
    *"build chore ci doc docs maint mnt refactor revert style sty test tests tst".split(),  # noqa: SIM905
}


class _Subject(NamedTuple):
    tag: str  # a type such as "fix", or an area such as "parser"
    scope: str
    shape: str  # of its prefix
    text: str

    @classmethod
    def parse(cls, subject: str) -> "_Subject":
        subject = _TICKET.sub("", subject)
        if not (found := _PREFIX.match(subject)):
            return cls("", "", "", subject)
        shape = "{}: " if found[1] else "[{}] " if found[3] else "{} "
        text = _TICKET.sub("", subject[found.end() :])
        return cls(found[1] or found[3] or found[4], found[2] or "", shape, text)

    @property
    def is_typed(self) -> bool:
        return self.tag.lower() in _TYPES or self.shape == "{} "


@dataclass(frozen=True)
class LogStyle:
    prefix: str = ""
    limit: int = _USUAL_LENGTH  # of a whole subject
    is_lowercase: bool = False
    has_full_stop: bool = False
    is_past: bool | None = None  # None: the log does not tell

    @classmethod
    async def of(
        cls, repository: Repository, commit: str, paths: Sequence[str], kind: str
    ) -> "LogStyle":
        """Read the log up to a commit, for a change to these paths: a fix, a feat or a perf."""
        paths = [path for path in paths if not runners.is_test(path)] or paths
        everywhere = await _subjects(repository, commit)
        is_prefixed = any(_PREFIX.match(subject) for subject in everywhere)
        nearby = await _subjects(repository, commit, *paths[:_MAX_PATHS]) if is_prefixed else []
        return cls.learn(everywhere, nearby, paths, kind)

    @classmethod
    def learn(
        cls, subjects: Sequence[str], nearby: Sequence[str], paths: Sequence[str], kind: str
    ) -> "LogStyle":
        """`nearby` are the subjects of earlier changes to the same `paths`."""
        log = list(map(_Subject.parse, subjects))
        prefix = _prefix(log, list(map(_Subject.parse, nearby)), paths, kind)
        if not prefix and len(log) < _MIN_COMMITS:
            return cls()
        texts = [each.text for each in log if each.tag or not prefix]
        tenses = [verbs.is_past(text) for text in texts if verbs.begins(text)]
        longest = sorted(map(len, subjects))[len(subjects) * 9 // 10]
        is_short = longest <= 50 and len(subjects) >= 10
        return cls(
            prefix,
            limit=50 if is_short else max(_USUAL_LENGTH, min(longest, 100)),
            is_lowercase=_mostly(text[:1].islower() for text in texts),
            has_full_stop=_mostly(text.endswith(".") for text in texts),
            is_past=_mostly(tenses),
        )

    @property
    def room(self) -> int:
        """Count the characters that are left for a subject's own words."""
        return max(30, self.limit - len(self.prefix) - self.has_full_stop)

    def worded(self, sentence: str) -> str:
        """Give a sentence the log's tense and first letter. A name keeps its case."""
        if self.is_past is not None:
            sentence = verbs.in_tense(sentence, self.is_past)
        if re.match(r"[A-Za-z][a-z]*(?:[ ,-]|$)", sentence):
            first = sentence[0].lower() if self.is_lowercase else sentence[0].upper()
            return first + sentence[1:]
        return sentence

    def subject(self, words: str) -> str:
        return self.prefix + words + "." * self.has_full_stop


def without_prefix(sentence: str) -> str:
    """Take a type or a ticket number off a model's own subject."""
    parsed = _Subject.parse(sentence)
    return parsed.text if parsed.is_typed or parsed.scope else _TICKET.sub("", sentence)


async def _subjects(repository: Repository, commit: str, *paths: str) -> list[str]:
    """List the latest subjects that people wrote."""
    options = (f"-{_MAX_COMMITS}", "--no-merges", "--format=%x00%an%x00%s%x00")
    fields = await git.entries(repository.top, "rev-list", *options, commit, "--", *paths)
    return [
        subject
        for author, subject in zip(fields[1::3], fields[2::3], strict=True)
        if author != git.AUTHOR and "[bot]" not in author and not _GENERATED.match(subject)
    ]


def _mostly(answers: Iterable[bool]) -> bool:
    counts = Counter(answers)
    return counts[True] > counts[False]


def _commonest(names: Iterable[str]) -> str:
    return next((name for name, _ in Counter(filter(None, names)).most_common(1)), "")


def _prefix(log: list[_Subject], nearby: list[_Subject], paths: Sequence[str], kind: str) -> str:
    tagged = [each for each in log if each.tag]
    if not tagged or 2 * len(tagged) < len(log):
        return ""
    shape, typed = _commonest(each.shape for each in tagged), [e for e in tagged if e.is_typed]
    if 2 * len(typed) <= len(tagged):
        areas, near = ([e.tag for e in part if not e.is_typed] for part in (log, nearby))
        return shape.format(_area(areas, near, paths) or _new_area(areas, paths))
    name = _commonest(each.tag for each in typed if each.tag.lower() in _KINDS[kind])
    if shape == "{} ":
        return shape.format(name or next(each for each in _KINDS[kind] if not each.isascii()))
    usual = _commonest(each.tag for each in typed)
    name = name or (kind.upper() if usual.isupper() else kind.title() if usual.istitle() else kind)
    scopes, scope = [each.scope for each in typed], ""
    if 2 * len([*filter(None, scopes)]) >= len(scopes):
        scope = _area(scopes, [each.scope for each in nearby], paths)
        scope = scope or (_new_area(scopes, paths) if all(scopes) else "")
    return shape.format(f"{name}({scope})" if scope else name)


def _area(known: list[str], nearby: list[str], paths: Sequence[str]) -> str:
    """Choose the log's name for these files: one that is in their paths, or else the usual one."""
    spelt = {name.lower(): name for name in (*known, *nearby)}
    for path in map(PurePosixPath, paths):
        folders = [name for folder in path.parents for name in (str(folder), folder.name)]
        names = (str(path), str(path.with_suffix("")), path.name, path.stem, *folders)
        if name := next((spelt[n.lower()] for n in names if n and n.lower() in spelt), ""):
            return name
    return _commonest(nearby)


def _new_area(known: list[str], paths: Sequence[str]) -> str:
    """Name an area that the log has not had yet, after the first file."""
    path = PurePosixPath(paths[0])
    is_folder = path.parent.name and any("/" in name for name in known)
    return re.sub(r"[^\w./+-]+", "-", str(path.parent) if is_folder else path.stem)
