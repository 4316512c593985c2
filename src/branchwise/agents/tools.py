"""Implement the built-in agent's tools. Each returns text, even when it is misused.

Those that read files are in `reading`, and those that change them in `editing`.
"""

import errno
import json
import posixpath
from functools import partial
from typing import Any

from branchwise.agents.context.instructions import Instructions
from branchwise.agents.editing import Editor
from branchwise.agents.open_files import OpenFiles
from branchwise.agents.reading import Reader, ResultLimits
from branchwise.agents.terminal import SUCCEEDED, Terminal, run_command
from branchwise.agents.working_copy import WorkingCopy
from branchwise.edits import Rejected
from branchwise.engine.errors import Outage
from branchwise.engine.masking import without_secrets
from branchwise.models.request import Tool, ToolCall
from branchwise.repo.shell_words import words

FINISH = "finish"  # the tool that saves a last reply, which would read the whole context again
MEASURE = "measure"
# The conversation acts on these calls, since a measurement is a step of the run.
_ANSWERS = {FINISH: "Finished.", MEASURE: "Accepted."}
_SYSTEM_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EROFS, errno.EMFILE)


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
        self._working_copy, self._terminal, self._policy = (
            working_copy,
            terminal,
            working_copy.policy,
        )
        self._instructions, self.tools = instructions, offered(terminal, asks_for_test, measures)
        self._limits = ResultLimits.within(context_budget)

    async def use(self, call: ToolCall) -> str:
        try:
            name, arguments = call["name"], _checked(call, self.tools)
            if name in _ANSWERS:
                return _ANSWERS[name]
            if name != "run":
                return await self._use(name, arguments)
            arguments = self._terminal.arguments(arguments["command"])
            async with self._terminal.benchmark_lock.working():
                return await self._use(name, arguments)
        except Rejected as why:
            return without_secrets(f"Error: {why}")

    async def _use(self, name: str, arguments: dict[str, Any]) -> str:
        working_copy = self._working_copy
        text = await working_copy.do(partial(_use, name, arguments, self._limits), (), _stopped)
        shell = working_copy.workspace.shell  # A worker masks only the secrets that it knows.
        return text if working_copy.is_here else without_secrets(text, shell.secrets(), shell.code)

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
        quoted = self._instructions.quoted(paths, self._limits.read, seen)
        return quoted and f"\n\n{quoted}"


async def _use(name: str, arguments: dict[str, Any], limits: ResultLimits, files: OpenFiles) -> str:
    """Use a tool, on the machine that has the files."""
    try:
        if name == "run":
            output = await run_command(files.workspace, limit=limits.read, **arguments)
            undone = "; ".join((await files.save())[:5])
            return output + (undone and f"\n[Undone: {undone}.]")
        if change := getattr(Editor(files), name, None):
            return without_secrets(await change(**arguments))
        return str(await getattr(Reader(files, limits), name)(**arguments))
    except OSError as error:
        if error.errno in _SYSTEM_ERRORS:
            raise Outage(f"Cannot use the worktree: {error.strerror}.") from None
        return f"Error: {error.strerror}."


def _stopped(cause: str) -> str:
    return f"Error: it was stopped. {cause}"
