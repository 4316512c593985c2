"""Draws attempts from the patches and tests recorded in LALAYANG/Issue-Test-Localizer."""

import functools
import itertools
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from random import Random

from swebench import Bug, Judge

ATTEMPTS = 4


def recorded_patches(recordings: Path, bug: Bug) -> Counter[str]:
    """Agentless's patches, and how often it wrote each."""
    folder = recordings / "all_patches/verified_gpt4o_all_unique_patches" / bug.id
    counts: Counter[str] = Counter()
    for file in sorted(folder.glob("*.jsonl")):
        row = json.loads(file.read_text())
        counts[row["model_patch"]] += row["occurrence"]
    return counts


@functools.cache
def sets_of_tests(recordings: Path) -> list[dict[str, str]]:
    """The twelve sets of generated tests. Each has at most one diff for a bug."""
    return [
        {row["instance_id"]: row["model_patch"] for row in json.loads(file.read_text())}
        for model in ("claude", "gpt4o")
        for file in sorted(recordings.glob(f"reproduction_test/{model}_verified/*.json"))
    ]


def drawn_patches(counts: Counter[str], bug: Bug, judge: Judge, rng: Random) -> Iterator[str]:
    """Independent samples from the patches that apply, so a frequent one may come again."""
    while counts:
        [patch] = rng.choices(list(counts), list(counts.values()))
        if judge.patched(bug.base, patch):
            yield patch
        else:
            del counts[patch]


def drawn_tests(diffs: list[str], bug: Bug, judge: Judge, rng: Random) -> Iterator[str]:
    """The tests that apply, in a random order."""
    return (diff for diff in rng.sample(diffs, len(diffs)) if judge.patched(bug.base, diff))


def draw(recordings: Path, bug: Bug, judge: Judge, seed: int) -> list[dict[str, str]]:
    """Four attempts, each a patch and a test, or fewer if the recordings are too few."""
    counts = recorded_patches(recordings, bug)
    diffs = [each[bug.id] for each in sets_of_tests(recordings) if each.get(bug.id)]
    patches = drawn_patches(counts, bug, judge, Random(f"{seed} {bug.id} patches"))
    tests = drawn_tests(diffs, bug, judge, Random(f"{seed} {bug.id} tests"))
    pairs = itertools.islice(zip(patches, tests, strict=False), ATTEMPTS)
    return [{"patch": patch, "test": test} for patch, test in pairs]
