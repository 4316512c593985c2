"""Keep a change from being judged by what the user built from the code before it.

In an npm workspace, for instance, an application's tests load a library's ignored `dist`.
"""

import shlex
from collections.abc import Collection, Sequence

from branchwise.env.shares import Share
from branchwise.repo import runners


def outdated(shares: Sequence[Share], changed: Collection[str]) -> list[Share]:
    """Select the products whose sources are among these changed files."""
    code = [path for path in changed if runners.is_code(path) and not runners.is_test(path)]
    return [share for share in shares if any(path.startswith(share.sources) for path in code)]


def build_commands(products: Sequence[Share], folder: str) -> list[str]:
    """Write the commands that make these products again, for a shell that starts in `folder`."""
    packages = sorted({share.package for share in products if share.package is not None})
    top = "../" * folder.count("/")
    return [f"cd {shlex.quote(f'./{top}{package}')} && npm run build" for package in packages]
