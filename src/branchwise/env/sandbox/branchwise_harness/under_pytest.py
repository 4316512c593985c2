"""Run a pytest or unittest file, and then the tests in its main block."""

from __future__ import annotations

import builtins
import os
import sys
from importlib.machinery import SourceFileLoader
from typing import Any

from . import statements
from .checks import NAME, Checks
from .session import Session


def main() -> None:
    session = Session()
    job = session.job
    path, checks = os.path.abspath(job["path"]), Checks(job["module"], job["any"])
    setattr(builtins, NAME, checks)
    load = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> Any:
        if loader.path != path:
            return load(loader, name)
        checks.test_modules.add(name)
        source = job["rewritten" if session.code else "source"]  # an empty program cannot cheat
        return compile(source, path, "exec", dont_inherit=True)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]
    import pytest

    from .dry_run import DryRun
    from .reporter import Reporter

    _keep_tracebacks_cheap(pytest.ExceptionInfo)
    reporter = (DryRun if job["dry_run"] else Reporter)(session, path)
    os.chdir(job["project"] or ".")
    top = os.getcwd()
    options = ["-c", job["settings"], "--rootdir", top, "--confcutdir", top, "-o", "addopts="]
    options += ["-s", "--assert=plain", "-p", "no:cacheprovider", "-p", "no:terminal"]
    if not session.code and not job["dry_run"]:  # the preflight needs only a few failures
        options.append(f"--maxfail={job['max_failures']}")
    status = pytest.main([*options, path], plugins=[reporter])
    if job["statements"] and reporter.module:
        _run_main_block(session, checks, vars(reporter.module))
    if status in (0, 1, 2, 5) or reporter.failed_to_load:  # not an error of pytest's own
        session.report("done")
    session.finish()


def _keep_tracebacks_cheap(kind: Any) -> None:
    """Avoid pytest's traceback styles that parse the whole test file for each failure."""
    describe = kind.getrepr

    def cheaply(error: object, style: str = "", **options: object) -> object:
        return describe(error, style="line" if style == "line" else "native")

    kind.getrepr = cheaply


def _run_main_block(session: Session, checks: Checks, names: dict[str, Any]) -> None:
    if program := sys.modules.get(session.job["module"]):
        names.update({name: v for name, v in vars(program).items() if name not in names})
    statements.run(session, checks, names)
