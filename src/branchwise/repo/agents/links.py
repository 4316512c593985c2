"""Noticing that an agent wrote through a link, which leads out of git's sight."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterable

_MOST_FILES = 100_000
_CACHES = re.compile(r"/(__pycache__|\.cache|\.vite)(/|$)")  # which running the tests writes to


def stamps(targets: Iterable[str]) -> dict[str, int]:
    """When each linked file was last written."""
    found = {}
    for target in targets:
        folders = (each for each in os.walk(target) if not _CACHES.search(each[0][len(target) :]))
        below = (os.path.join(top, name) for top, _, names in folders for name in names)
        paths = below if os.path.isdir(target) else [target]
        for path in itertools.islice(paths, _MOST_FILES):
            with contextlib.suppress(OSError):
                found[path] = os.stat(path).st_mtime_ns
    return found


def first_changed(targets: Iterable[str], before: dict[str, int]) -> str:
    return min(dict(before.items() ^ stamps(targets).items()), default="")
