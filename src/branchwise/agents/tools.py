"""Implement the built-in agent's tools. Each returns text, even when it is misused.

Those that change files are in `editing`.
"""

import errno
import itertools
import json
import os
import posixpath
from pathlib import Path
from typing import Any

from branchwise.agents.context.instructions import Instructions
from branchwise.agents.context.locations import is_definition, lines_of
from branchwise.agents.editing import Editor
from branchwise.agents.terminal import MAX_OUTPUT, SUCCEEDED, Terminal
from branchwise.agents.working_copy import WorkingCopy
from branchwise.edits import Rejected
from branchwise.edits.indentation import block_end
from branchwise.engine.errors import Outage
from branchwise.engine.masking import without_secrets
from branchwise.engine.text import clip, plural
from branchwise.models.request import Tool, ToolCall
from branchwise.repo.git.worktree import Line
from branchwise.repo.shell_words import words

FINISH = "finish"  # the tool that saves a last reply, which would read the whole context again
MEASURE = "measure"
_MAX_READ, _MAX_RANGE, _MAX_LINE = 12_000, 30_000, 400  # characters
_SYSTEM_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EROFS, errno.EMFILE)
_FEW_MATCHES = 10
_AROUND, _BODY = 2, 25  # lines shown beside a match, and after one that begins a definition


def _tool(name: str, description: str, required: str, **optional: str) -> Tool:
    kinds = dict.fromkeys(required.split(), "string") | optional
    properties = {name: {"type": kind} for name, kind in kinds.items()}
    parameters = {"type": "object", "properties": properties, "required": required.split()}
    return Tool(name=name, description=description, parameters=parameters)


_FILE_TOOLS = [
    _tool("read", "Shows a file, or lines start to end.", "path", start="integer", end="integer"),
    _tool(
        "grep", "Finds a regex. Few matches, or definitions, come with their code.", "pattern",
        path="string",
    ),
    _tool("edit", "Replaces the text old, which must occur once, with new.", "path old new"),
    _tool("write", "Writes a whole file.", "path text"),
    _tool("patch", "Applies a unified diff.", "diff"),
    _tool("delete", "Deletes a file or folder.", "path"),
    _tool("rename", "Moves a file or folder.", "path to"),
]  # fmt: skip


def offered(terminal: Terminal, asks_for_test: bool = False, measures: bool = False) -> list[Tool]:
    """List the tools that the model may call, given what the terminal allows."""
    ends = "Ends your work, unless an earlier call of the same reply failed."
    optional = {"test_command": "string"} if asks_for_test else {}
    always = [*_FILE_TOOLS, _tool(FINISH, ends, "summary", **optional)]
    if measures:
        judges = "Checks and measures your change as an experiment, and keeps or undoes it."
        always.append(_tool(MEASURE, judges, "summary"))
    if (only := terminal.only) is None:
        runs = f"Runs a shell command. Long output is cut, so use read for files.{terminal.limits}"
        return [*always, _tool("run", runs, "command")]
    run = _tool("run", "Runs one of the project's commands.", "command")
    run["parameters"]["properties"]["command"]["enum"] = only
    return [*always, run] if only else always


def arguments_of(call: ToolCall) -> dict[str, Any] | None:
    try:
        arguments = json.loads(call["arguments"], strict=False)
    except (ValueError, RecursionError):
        return None
    return arguments if isinstance(arguments, dict) else None


def has_failed(call: ToolCall, result: str) -> bool:
    return not result.endswith(SUCCEEDED) if call["name"] == "run" else result.startswith("Error:")


def _checked(call: ToolCall, tools: list[Tool]) -> dict[str, Any]:
    """Validate a call against its tool's schema, and return its arguments."""
    schemas = {tool["name"]: tool["parameters"] for tool in tools}
    if (schema := schemas.get(call["name"])) is None:
        raise Rejected(f"There is no such tool. Use one of: {', '.join(schemas)}.")
    if (given := arguments_of(call)) is None:
        raise Rejected("The arguments are not a JSON object. If they were cut off, send less.")
    checked: dict[str, Any] = {}
    for name, kind in schema["properties"].items():
        if (value := given.get(name)) is None and name not in schema["required"]:
            continue
        if kind["type"] == "integer" and str(value)[:12].removeprefix("-").isdecimal():
            checked[name] = int(str(value)[:12])
        elif kind["type"] == "string" and isinstance(value, str):
            if value.encode(errors="replace").decode() != value:
                raise Rejected(f"`{name}` has half a surrogate pair, which is not text.")
            checked[name] = value
        else:
            raise Rejected(f"`{name}` must be given, as a JSON {kind['type']}.")
    return checked


class Toolbox:
    def __init__(
        self,
        working_copy: WorkingCopy,
        terminal: Terminal,
        context_budget: int,
        instructions: Instructions,
        asks_for_test: bool = False,
        measures: bool = False,
    ) -> None:
        """Limit each tool result to a third of `context_budget`, which is in characters."""
        self._working_copy, self._terminal, self._policy = (
            working_copy,
            terminal,
            working_copy.policy,
        )
        self._instructions, self.tools = instructions, offered(terminal, asks_for_test, measures)
        self._max_read = min(_MAX_READ, context_budget // 3)
        self._max_range = min(_MAX_RANGE, context_budget // 3)  # of lines that were asked for
        self._max_output = min(MAX_OUTPUT, context_budget // 3)

    async def use(self, call: ToolCall) -> str:
        worktree = await self._working_copy.open()
        try:
            arguments = _checked(call, self.tools)
            if change := getattr(Editor(self._working_copy, worktree), call["name"], None):
                return without_secrets(await change(**arguments))
            return str(await getattr(self, call["name"])(worktree.path, **arguments))
        except Rejected as why:
            return without_secrets(f"Error: {why}")
        except OSError as error:
            if error.errno in _SYSTEM_ERRORS:
                raise Outage(f"Cannot use the worktree: {error.strerror}.") from None
            return f"Error: {error.strerror}."

    async def new_instructions(self, call: ToolCall, seen: str) -> str:
        """Return text to add to a call's answer: the AGENTS.md of the folders that it touched.

        `seen` is all that the model's context holds, and nothing in it is quoted again. Call this
        after each call, replayed or not. It reads no worktree, so a resume gives the same text.
        """
        if not self._instructions.by_folder:
            return ""
        given = arguments_of(call) or {}
        names = [str(given.get("path", "")), *words(str(given.get("command", "")))]
        paths = [
            f"{posixpath.normpath(folder + name)}/"
            for name in names
            for folder in ("", self._policy.folder)
        ]
        paths += await self._working_copy.changed_paths()
        quoted = self._instructions.quoted(paths, self._max_read, seen)
        return quoted and f"\n\n{quoted}"

    async def read(self, root: Path, path: str, start: int = 1, end: int = -1) -> str:
        file = root / (path := self._working_copy.resolve(root, path))
        if file.is_dir():
            paths = (os.path.relpath(inner, root) for inner in sorted(file.iterdir()))
            seen = (p for p in paths if p != ".git" and not self._policy.is_hidden(p))
            return clip("\n".join(seen), self._max_output) or "The folder is empty."
        if not file.is_file():
            raise Rejected(f"There is no file {path}.")
        if (lines := lines_of(file)) is None:
            raise Rejected(f"{path} is binary, or too large to read.")
        first, last = max(1, start), min(end, len(lines)) if end > 0 else len(lines)
        shown, remaining = list[str](), self._max_range if end > 0 else self._max_read
        for number in range(first, last + 1):
            line = f"{number}|{_shortened(lines[number - 1], 5 * _MAX_LINE)}"
            if (remaining := remaining - len(line) - 1) < 0:
                break
            shown.append(line)
        rest = [f"[Too long. Go on from line {first + len(shown)}.]"] if remaining < 0 else []
        if not shown:
            raise Rejected(f"{path} has {plural(len(lines), 'line')}, and none in that range.")
        title = f"{path}, lines {first}-{first + len(shown) - 1} of {len(lines)}"
        return await self._masked("\n".join([title, *shown, *rest]), [path])

    async def grep(self, root: Path, pattern: str, path: str = ".") -> str:
        if not (root / (path := self._working_copy.resolve(root, path or "."))).exists():
            raise Rejected(f"There is no file or folder {path}. Leave `path` out to search all.")
        try:
            found = await (await self._working_copy.open()).grep(pattern, path)
        except ValueError as error:
            raise Rejected(str(error)) from None
        found = [line for line in found if not self._policy.is_hidden(line.path)]
        # Editable files come first, since matches in tests alone can fill the output.
        found.sort(key=lambda line: not self._policy.is_editable(line.path))
        shown, remaining = list[str](), self._max_output
        definitions = [line for line in found if is_definition(line.text)]
        few = next((each for each in (found, definitions) if len(each) <= _FEW_MATCHES), [])
        if sum(map(len, lines := _listed(root, found, in_context=few))) > remaining:
            lines = _listed(root, found, in_context=[])
        for line in lines:
            if (remaining := remaining - len(line) - 1) < 0:
                shown.append(f"[There are {len(found):,} matches in all.]")
                break
            shown.append(line)
        return await self._masked("\n".join(shown), [line.path for line in found]) or "No match."

    async def run(self, root: Path, command: str) -> str:
        output = await self._terminal.run(self._working_copy.workspace, command, self._max_read)
        undone = "; ".join((await self._working_copy.save())[:5])
        return output + (undone and f"\n[Undone: {undone}.]")

    async def finish(self, root: Path, summary: str, test_command: str = "") -> str:
        return "Finished."

    async def measure(self, root: Path, summary: str) -> str:
        """Accept the call. The conversation has it measured, since that is a step of the run."""
        return "Accepted."

    async def _masked(self, text: str, paths: list[str]) -> str:
        """Mask secrets in the text, unless all of it comes from committed files."""
        if (masked := without_secrets(text)) == text:
            return text
        files = await self._working_copy.workspace.repository.files(self._working_copy.saved)
        return text if files.keys() >= set(paths) else masked


def _listed(root: Path, matches: list[Line], in_context: list[Line]) -> list[str]:
    """Format matches by file. A colon follows the number of a matching line; `--` is a gap."""
    listed = []
    for path, group in itertools.groupby(matches, key=lambda line: line.path):
        texts = {line.number: f":{line.text}" for line in group}
        chosen = [line for line in in_context if line.path == path]
        lines = lines_of(root / path) or [] if chosen and (root / path).is_file() else []
        for line in chosen if lines else ():
            end = block_end(lines, line.number - 1) if is_definition(line.text) else 0
            last = min(len(lines), max(line.number + _AROUND, min(end, line.number + _BODY)))
            around = range(max(1, line.number - _AROUND), last + 1)
            texts = ({last + 1: f" [It goes on to line {end}.]"} if end > last else {}) | texts
            texts = {n: f"|{lines[n - 1]}" for n in around} | texts
        listed.append(path)
        for number in sorted(texts):
            gap = ["--"] if lines and listed[-1] != path and number - 1 not in texts else []
            listed += [*gap, f"{number}{_shortened(texts[number], _MAX_LINE)}"]
    return listed


def _shortened(line: str, limit: int) -> str:
    line = line.removesuffix("\r")
    return line if len(line) <= limit else f"{line[:limit]} [...]"
