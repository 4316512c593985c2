"""Run Gemini CLI as an outside agent, and read its usage and errors from its JSON events."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from branchwise.agents.external.base import (
    AgentFolder,
    AgentProgram,
    Invocation,
    Report,
    Spent,
    Start,
    counts,
)
from branchwise.agents.external.logins import gemini as logins
from branchwise.agents.external.logins.base import Login
from branchwise.models.prices import Tokens

_SHELL_RULE = '[[rule]]\ntoolName = "run_shell_command"\ndecision = "allow"\npriority = 100\n'
_NO_WEB = (
    '[[rule]]\ntoolName = ["google_web_search", "web_fetch"]\ndecision = "deny"\npriority = 999\n'
)


class Gemini(AgentProgram):
    title = "Gemini CLI"
    reports = True

    def offer(self, folder: AgentFolder, name: str, command: str) -> str:
        return command if folder.is_confined else folder.simple_command(name, command)

    async def log_in(self, login: Login) -> None:
        await logins.gather(login)

    async def start(self, invocation: Invocation) -> Start:
        folder = invocation.folder
        mode = "yolo" if folder.is_confined else "auto_edit"
        argv = ["gemini", "--approval-mode", mode, "--skip-trust", *self.model_flags]
        argv += ["--policy", folder.relative(folder.put(".toml", _policy(invocation)))]
        own = Path(os.environ.get("GEMINI_CLI_HOME") or Path.home(), ".gemini", "policies")
        if own.is_dir() and not folder.is_confined:  # --policy would replace the user's policies
            argv += ["--policy", str(own)]
        argv += ["--output-format", "stream-json", "-p", invocation.prompt_argument]
        # Unset keys only in Gemini's commands, which have GEMINI_CLI set. A wrapper needs them.
        preamble = invocation.unset_keys_script(
            os.environ.get("BASH_ENV"), when='[ -n "${GEMINI_CLI-}" ]'
        )
        env = {"BASH_ENV": preamble, "GEMINI_CLI": ""}
        return Start(
            argv, folder.cwd, env | {"GEMINI_SANDBOX": "false"} if folder.is_confined else env
        )

    def read(self, events: Sequence[dict[str, Any]], folder: Path | None = None) -> Report:
        report, notice = Report(), "It failed, and gave no reason"
        for event in events:
            match event:
                case {"type": "message", "role": "assistant", "content": str(piece)}:
                    report.words += piece
                case {"type": "tool_use"}:
                    report.words = ""
                case {"type": "error", "message": str(message)}:
                    notice = message
                case {"type": "result", "status": status}:
                    report.ended = report.is_counted = True
                    report.failure = "" if status == "success" else _error_of(event) or notice
                    report.spent = _spent(event.get("stats"))
        return report


def _policy(invocation: Invocation) -> str:
    if invocation.folder.is_confined:
        return _NO_WEB if invocation.folder.is_offline else ""
    return "".join(f"{_SHELL_RULE}commandPrefix = {json.dumps(line)}\n" for line in invocation.runs)


def _error_of(result: dict[str, Any]) -> str:
    match result:
        case {"error": {"message": str(message)}}:
            return message
    return ""


def _spent(stats: object) -> list[Spent]:
    spent, (tool_calls,) = [], counts(stats, "tool_calls")
    match stats:
        case {"models": dict(models)}:
            for model, usage in models.items():
                total, read, cached = counts(usage, "total_tokens", "input_tokens", "cached")
                written = max(0, total - read)  # `output_tokens` omits reasoning
                spent.append(Spent(model, Tokens(read, written, cached), tool_calls + 1))
    return spent
