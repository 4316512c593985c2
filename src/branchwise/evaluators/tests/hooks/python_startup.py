"""Wait for a Python process to import a runner, and notice a script that is ended early.

This runs before the script's folder is on the path. It imports only what is loaded by then, since
any other module could be one that the project has its own version of.
"""

from __future__ import annotations

import atexit
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, MutableMapping
    from types import FrameType, ModuleType
    from typing import Any

FOLDER = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
with open(os.path.join(FOLDER, "variables"), encoding="utf-8", errors="surrogateescape") as _file:
    # Each line has a variable's name, the separator of its entries, and the entry that we add.
    _ADDED = [line.rstrip("\n").split("\t") for line in _file]
# The modules that start tests, and the files beside this one that hook into them.
_HOOKS = {
    "_pytest.config": "python_pytest",
    "unittest": "python_unittest",
    "tox": "python_tox",
    "nox": "python_tox",
}
_NO_WORK = ("CACHE", "NOP", "POP_TOP", "LOAD_CONST", "LOAD_COMMON_CONSTANT", "JUMP_FORWARD")


def start() -> None:
    add_variables(os.environ)  # A wrapper may have dropped some.
    sys.meta_path.insert(0, _FINDER)
    script = getattr(sys, "argv", ["-m"])[0]
    if script != "-m" and sys.getprofile() is None:
        _watch_script(script if script in ("", "-", "-c") else os.path.abspath(script))


def add_variables(variables: MutableMapping[str, str]) -> None:
    for name, separator, entry in _ADDED:
        value = variables.get(name, "")
        if entry not in value:
            variables[name] = entry + separator + value if value else entry


class Hidden:
    """Keep the hooks out of this process's environment while a runner is at work."""

    depth = 0

    def __enter__(self) -> None:
        Hidden.depth += 1
        if _FINDER in sys.meta_path:
            sys.meta_path.remove(_FINDER)
        for name, separator, entry in _ADDED:
            value = os.environ.get(name, "")
            if value == entry:
                del os.environ[name]
            elif entry in value:
                rest = value.replace(entry + separator, "")
                os.environ[name] = rest.replace(separator + entry, "")

    def __exit__(self, *_: object) -> None:
        Hidden.depth -= 1
        if not Hidden.depth:
            add_variables(os.environ)
            sys.meta_path.insert(0, _FINDER)


def new_file(folder: str, prefix: str) -> Any:
    """Create the next numbered file. It stays open, since tests may replace `open`."""
    number = 1
    while True:
        try:
            return open(os.path.join(FOLDER, folder, f"{prefix}{number}"), "xb", buffering=0)
        except FileExistsError:
            number += 1
        except OSError:  # The process has less access than the check.
            return open(os.devnull, "wb", buffering=0)


class Report:
    """Write the outcomes of one run of a runner."""

    def __init__(self, runner: str) -> None:
        import json

        self._file, self._encode = new_file("reports", f"{runner}."), json.JSONEncoder().encode
        self._pid, self._current_pid = os.getpid(), os.getpid

    def add(self, *event: str) -> None:
        if self._current_pid() == self._pid and not self._file.closed:
            kept = [t if len(t) < 20_000 else f"{t[:10_000]}\n[...]\n{t[-10_000:]}" for t in event]
            self._file.write(f"{self._encode(kept)}\n".encode())

    def close(self) -> None:
        self._file.close()

    def discard(self) -> None:
        """Withdraw the report, since this was no run of tests that can be followed."""
        self.close()
        if self._file.name != os.devnull:
            os.unlink(self._file.name)


class _Finder:
    """Call a hook on a runner's module as soon as that has been imported."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _HOOKS:
            return None
        others = [f for f in sys.meta_path if f is not self and hasattr(f, "find_spec")]
        spec: Any = next(filter(None, (f.find_spec(name, path, target) for f in others)), None)
        if spec and hasattr(spec.loader, "get_filename"):
            spec.loader = _Loader(spec.loader, _HOOKS[name])
        return spec


class _Loader:
    def __init__(self, loader: Any, hook: str) -> None:
        self._loader, self._hook = loader, f"{__package__}.{hook}"

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        __import__(self._hook)
        install: Callable[[ModuleType], None] = sys.modules[self._hook].install
        try:  # noqa: SIM105
            install(module)
        except AttributeError:  # It is another module of that name, or a version that we lack.
            pass


_FINDER = _Finder()


def _watch_script(script: str) -> None:
    """Leave a file that names the script, unless it comes to an end of its own."""

    def on_call(frame: FrameType, event: str, argument: object) -> None:
        if frame.f_globals.get("__name__") == "__main__":
            sys.setprofile(None)
            with new_file("scripts", "") as file:
                file.write(os.fsencode(script if os.path.isabs(script) else "-"))
            atexit.register(on_exit, frame, file.name, os.getpid())

    def on_exit(frame: FrameType, marker: str, pid: int) -> None:
        is_ours = os.getpid() == pid and marker != os.devnull and os.access(marker, os.W_OK)
        if is_ours and (hasattr(sys, "last_value") or not _has_work(frame)):
            os.unlink(marker)

    sys.setprofile(on_call)


def _has_work(frame: FrameType) -> bool:
    """Say whether a frame that has ended had more to do after the instruction that it was at."""
    try:
        from opcode import opname
    except ImportError:  # The project has a module of that name.
        return False
    code = frame.f_code.co_code
    if opname[code[frame.f_lasti]].startswith(("RETURN", "RAISE")):
        return False
    rest = (opname[operation] for operation in code[frame.f_lasti + 2 :: 2])
    return not next((name for name in rest if name not in _NO_WORK), "RETURN").startswith("RETURN")
