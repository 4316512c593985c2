"""Load the harness's job, make the candidate importable, and send events back to branchwise."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` is slow to import
import marshal
import os
import sys
from codecs import unicode_escape_encode as _escaped

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import FrameType, ModuleType
    from typing import Any

PROGRAM = "solution.py"
_MAX_FRAMES = 6


def format_frames(frames: list[tuple[str, int]], code: str) -> str:
    """Format the program's frames for feedback, with the innermost last."""
    frames = list(dict.fromkeys(reversed(frames)))[:_MAX_FRAMES][::-1]
    if not frames:
        return ""
    lines = code.split("\n")
    steps = [
        f"in {name}, line {n}: {''.join(lines[n - 1 : n]).strip()[:100]}" for name, n in frames
    ]
    return f" ({'; '.join(steps)})"


class _FallbackFinder:
    """Import branchwise's own pytest in an interpreter that has none."""

    def __init__(self, paths: dict[str, str]) -> None:
        self._paths = paths

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not (location := self._paths.get(name)):
            return None
        from importlib.util import spec_from_file_location

        is_package = os.path.isdir(location)
        return spec_from_file_location(name, f"{location}/__init__.py" if is_package else location)


class Session:
    """Hold the state of one harness process. It is also the import hook for the candidate."""

    def __init__(self) -> None:
        with open("job", "rb") as file:
            self.job: dict[str, Any] = marshal.load(file)
        os.remove("job")
        with open(PROGRAM, encoding="utf-8", errors="replace") as file:
            self.code = file.read()
        self._report_fd = int(os.environ.pop("BRANCHWISE_REPORT_FD"))
        self._write, self._pid = os.write, os.getpid()
        self._path = os.path.abspath(PROGRAM)
        self._failures = 0
        self.was_imported = self.failed_to_import = False
        self.on_import: list[Callable[[ModuleType], None]] = []
        sys.meta_path.insert(0, self)
        sys.meta_path.append(_FallbackFinder(self.job["fallback_packages"]))
        sys.path += map(os.path.abspath, self.job["imports_from"])
        for name, target in self.job["links"].items():
            os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
            if not os.path.lexists(name):
                os.symlink(target, name)
        if seconds := self.job["seconds"]:
            _signal.signal(_signal.SIGPROF, self._report_stack)
            _signal.setitimer(_signal.ITIMER_PROF, seconds / 2, seconds / 5)
        self._tracer = None
        if self.job["traced"]:
            from .tracing import Tracer

            self._tracer = Tracer(PROGRAM.__eq__, lambda path, n: self.report("line", path, str(n)))
            self._tracer.start()

    def start(self, test: str) -> None:
        self.report("start", test)
        if self._tracer:
            self._tracer.start()

    def _report_stack(self, number: int, frame: FrameType | None) -> None:
        """Report where the program is, since it cannot do that once a timeout has killed it."""
        frames = []
        while frame is not None:
            if frame.f_code.co_filename == PROGRAM:
                frames.append((frame.f_code.co_name, frame.f_lineno or frame.f_code.co_firstlineno))
            frame = frame.f_back
        self.report("at", format_frames(frames[::-1], self.code))

    def report(self, *event: str) -> None:
        """Send an event on a separate pipe with a token, so that printing cannot forge a result."""
        if os.getpid() == self._pid:
            fields = b"\t".join([_escaped(field)[0] for field in (self.job["token"], *event)])
            self._write(self._report_fd, b"\n%b\n" % fields)

    def finish(self) -> None:
        """Exit at once, ignoring the candidate's threads and exit handlers."""
        try:
            sys.stdout.flush()
        finally:
            os._exit(0)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self.job["module"]:
            return None
        origin = self.job["origin"] or self._path
        spec: ModuleSpec = type(sys.__spec__)(name, self, origin=origin)  # type: ignore[arg-type]
        spec.has_location = True
        if os.path.basename(origin) == "__init__.py":
            spec.submodule_search_locations = [os.path.dirname(origin)]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        self.was_imported = self.failed_to_import = True
        self.report("imported")
        exec(compile(self.code, PROGRAM, "exec", dont_inherit=True), module.__dict__)
        self.failed_to_import = False
        for listener in self.on_import:
            listener(module)

    def frames(self, error: BaseException) -> list[tuple[str, int]]:
        """List the candidate's functions and lines that an exception passed through."""
        frames, trace = [], error.__traceback__
        while trace is not None:
            if trace.tb_frame.f_code.co_filename == PROGRAM:
                frames.append((trace.tb_frame.f_code.co_name, trace.tb_lineno))
            trace = trace.tb_next
        return frames

    def explain(self, error: BaseException, label: str) -> str:
        frames = self.frames(error)
        if error.__cause__ is not None:
            frames += self.frames(error.__cause__)
        try:
            message = str(error)[: 400 if frames else 1000]
        except BaseException:
            message = ""
        if not frames and isinstance(error, AssertionError) and message:
            return message
        text = f"{label} raised {type(error).__name__}" + (f": {message}" if message else "")
        return text + format_frames(frames, self.code)

    def raised(self, error: BaseException) -> str:
        """Return the exception's name, or an empty string if it only means a wrong answer."""
        is_wrong = isinstance(error, AssertionError) and not self.frames(error)
        is_error = isinstance(error, (Exception, SystemExit))  # pytest's own outcomes are not
        return type(error).__name__[:100] if is_error and not is_wrong else ""

    def fail(self, error: BaseException, label: str) -> None:
        self._failures += 1
        if self._failures <= self.job["max_failures"]:
            self.report("fail", self.explain(error, label), self.raised(error))

    def can_stop_early(self) -> bool:
        """Check whether the preflight's empty program has already failed enough tests."""
        return not self.code and self._failures >= self.job["max_failures"]

    def report_if_missing(self, error: BaseException) -> None:
        """Report a package that the tests themselves cannot import. No candidate can fix that."""
        if isinstance(error, ModuleNotFoundError) and not self.frames(error):
            self.report("missing", error.name or str(error))
