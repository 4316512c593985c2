"""The job that the harness was given, the candidate as a module, and the way back."""

from __future__ import annotations

import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

PROGRAM = "solution.py"


class Session:
    def __init__(self) -> None:
        with open("job", "rb") as file:
            self.job: dict[str, Any] = marshal.load(file)
        os.remove("job")
        with open(PROGRAM, encoding="utf-8", errors="replace") as file:
            self.code = file.read()
        self._report = int(os.environ.pop("BRANCHWISE_REPORT_FD"))
        self._write, self._pid = os.write, os.getpid()
        self._path = os.path.abspath(PROGRAM)
        sys.meta_path.insert(0, self)

    def report(self, *event: object) -> None:
        """Results go by a pipe of their own, under a token, so that no printing can forge one."""
        if os.getpid() == self._pid:
            self._write(self._report, f"\n{self.job['token']}{event!a}\n".encode())

    def finish(self) -> None:
        """Leave at once: the candidate's threads and exit handlers get no say."""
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
        exec(compile(self.code, PROGRAM, "exec", dont_inherit=True), module.__dict__)

    def last_line(self, error: BaseException) -> int | None:
        """The candidate's line that an exception came from, if it passed through any."""
        line, trace = None, error.__traceback__
        while trace is not None:
            if trace.tb_frame.f_code.co_filename == PROGRAM:
                line = trace.tb_lineno
            trace = trace.tb_next
        return line

    def explain(self, error: BaseException, label: str) -> str:
        line = self.last_line(error)
        try:
            message = str(error)[:1000]
        except BaseException:
            message = ""
        if line is None and isinstance(error, AssertionError) and message:
            return message
        text = f"{label} raised {type(error).__name__}" + (f": {message}" if message else "")
        source = self.code.split("\n")[line - 1 : line] if line else []
        return text + (f" (line {line}: {source[0].strip()[:200]})" if source else "")

    def raised(self, error: BaseException) -> str:
        """The exception's name, unless it only says that an answer was wrong."""
        is_wrong = isinstance(error, AssertionError) and self.last_line(error) is None
        is_error = isinstance(error, (Exception, SystemExit))  # pytest's own outcomes are not
        return type(error).__name__[:100] if is_error and not is_wrong else ""

    def fail(self, error: BaseException, label: str) -> None:
        self.report("fail", self.explain(error, label), self.raised(error))

    def missing(self, error: BaseException) -> None:
        """Tell of a package that the tests themselves need: no candidate can mend that."""
        if isinstance(error, ModuleNotFoundError) and self.last_line(error) is None:
            self.report("missing", error.name)
