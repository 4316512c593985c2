"""Run Gemini CLI as an outside agent, and read its usage and errors from its events and logs."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from branchwise.agents.external.base import (
    MEASURE,
    AgentFolder,
    AgentProgram,
    Invocation,
    Report,
    SessionLog,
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
    reply_limit = 65_536
    dearest_model = "gemini-pro-latest"

    def offer(self, folder: AgentFolder, name: str, command: str) -> str:
        return command if folder.is_confined else folder.simple_command(name, command)

    async def log_in(self, login: Login) -> None:
        await logins.gather(login)

    async def start(self, invocation: Invocation) -> Start:
        folder = invocation.folder
        mode = "yolo" if folder.is_confined else "auto_edit"
        argv = ["gemini", "--approval-mode", mode, "--skip-trust", *self.model_flags]
        argv += ["--policy", folder.relative(folder.put(".toml", _policy(invocation)))]
        argv += invocation.folder_flags("--include-directories")
        own = _home() / ".gemini/policies"
        if own.is_dir() and not folder.is_confined:  # --policy would replace the user's policies
            argv += ["--policy", str(own)]
        argv += ["--output-format", "stream-json", "-p", invocation.prompt_argument]
        # Unset keys only in Gemini's commands, which have GEMINI_CLI set. A wrapper needs them.
        preamble = invocation.startup_script(
            os.environ.get("BASH_ENV"), unsets_keys_if='[ -n "${GEMINI_CLI-}" ]'
        )
        env = {"BASH_ENV": preamble, "GEMINI_CLI": ""}
        return Start(
            argv, folder.cwd, env | {"GEMINI_SANDBOX": "false"} if folder.is_confined else env
        )

    def logs(self, session: str, folder: Path | None) -> Iterator[Path]:
        for name in (f"session-*-{session[:8]}.jsonl", f"{session}/*.jsonl"):
            yield from (folder or _home()).glob(f".gemini/tmp/*/chats/{name}")

    def follow(self, record: dict[str, Any], log: SessionLog) -> None:
        match record:
            case {"type": "gemini", "id": str(key), "model": str(model), "tokens": used}:
                log.count(key, Spent(model, _tokens(used, "total", "input")))

    def is_bare_reply(self, event: dict[str, Any]) -> bool:
        return event.get("type") == "tool_use"

    def read(self, events: Sequence[dict[str, Any]], report: Report) -> Report:
        notice = "It failed, and gave no reason"
        for event in events:
            match event:
                case {"type": "message", "role": "assistant", "content": str(piece)}:
                    report.words += piece
                case {"type": "tool_use"}:
                    report.words = ""
                case {"type": "error", "message": str(message)}:
                    notice = message
                case {"type": "result", "status": status}:
                    report.ended = True
                    report.failure = "" if status == "success" else _error_of(event) or notice
                    report.take_total(_spent(event.get("stats")))
        return report


def _home() -> Path:
    return Path(os.environ.get("GEMINI_CLI_HOME") or Path.home())


def _policy(invocation: Invocation) -> str:
    if invocation.folder.is_confined:
        return _NO_WEB if invocation.folder.is_offline else ""
    allowed = [*invocation.runs, *([MEASURE] if invocation.calls else [])]
    return "".join(f"{_SHELL_RULE}commandPrefix = {json.dumps(line)}\n" for line in allowed)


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
                tokens = _tokens(usage, "total_tokens", "input_tokens")
                spent.append(Spent(model, tokens, tool_calls + 1))
    return spent


def _tokens(usage: object, total_name: str, input_name: str) -> Tokens:
    total, read, cached = counts(usage, total_name, input_name, "cached")
    return Tokens(read, max(0, total - read), cached)  # Its count of the output omits reasoning.
