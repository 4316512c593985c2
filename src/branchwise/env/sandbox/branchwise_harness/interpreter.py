"""Print, as JSON, which paths this interpreter reads. This runs unconfined, with no candidate."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import json
import os
import site
import sys

from . import statements  # noqa: F401  (caches its bytecode, which a confined process cannot)


def _editable() -> dict[str, str]:
    """Map each package that is installed in editable mode to its source folder."""
    folders = {}
    for distribution in importlib.metadata.distributions():
        if '"editable"' in (distribution.read_text("direct_url.json") or ""):
            for name in (distribution.read_text("top_level.txt") or "").split():
                spec = importlib.util.find_spec(name)
                if spec is not None:
                    locations = spec.submodule_search_locations or [spec.origin or ""]
                    folders[name] = next(iter(locations))
    return folders


def main() -> None:
    if sys.version_info < (3, 9):  # noqa: UP036
        sys.exit(1)
    editable = _editable()
    # Not a whole prefix: that may be a project's folder, or the user's home.
    parts = ("lib", "lib64", "pyvenv.cfg", os.path.join("share", "zoneinfo"))
    readable = [os.path.join(top, part) for top in {sys.prefix, sys.base_prefix} for part in parts]
    readable += [os.path.realpath(sys.executable), *sys.path, *editable.values()]
    has_user_site = site.USER_SITE in sys.path
    description = {
        "python": sys.executable,
        "readable": sorted(path for path in set(readable) if os.path.exists(path)),
        "path": sys.path,
        "editable": editable,
        "env": {"PYTHONUSERBASE": site.USER_BASE} if has_user_site else {},
        "pytest": importlib.util.find_spec("pytest") is not None,
    }
    print(json.dumps(description))
