"""Run Codex as an outside agent, and read its usage and errors from its events and its logs."""

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from branchwise.agents.external.base import (
    AgentFolder,
    AgentProgram,
    Invocation,
    Report,
    SessionLog,
    Spent,
    Start,
    counts,
    open_log,
    tokens_read,
)
from branchwise.agents.external.logins import codex as logins
from branchwise.agents.external.logins.base import Login, table
from branchwise.models.prices import Tokens

_COUNTS = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens")
# Apps would act on the user's accounts, with no prompt. The others call hosts besides its API.
_CONFINED = (
    "features.apps=false", "features.plugins=false", "analytics.enabled=false",
    "check_for_update_on_startup=false",
)  # fmt: skip
# Its model waits for a long command by polling, and each poll is a request.
_LONG_WAITS = "background_terminal_max_timeout=3600000"
# A copy of a record has the same values, and no other request has.
_REQUEST_ID = ("thread_id", "response_id", "thread_token_usage")


class Codex(AgentProgram):
    title = "Codex"
    reports = True
    session_field = "thread_id"
    dearest_model = "gpt-6.3-astra"

    def offer(self, folder: AgentFolder, name: str, command: str) -> str:
        return command  # Inside its own sandbox or ours, it asks no permission.

    async def log_in(self, login: Login) -> None:
        await logins.gather(login)

    async def start(self, invocation: Invocation) -> Start:
        folder = invocation.folder
        keys = [key for key in invocation.keys if folder.is_confined or key in os.environ]
        # Set the keys to empty, since a list of variables to exclude would replace the user's list.
        settings = [f'shell_environment_policy.set.{key}=""' for key in keys]
        script = json.dumps(
            invocation.startup_script(os.environ.get("BASH_ENV")), ensure_ascii=False
        )
        settings.append(f"shell_environment_policy.set.BASH_ENV={script}")
        settings += [_LONG_WAITS] if invocation.calls else []
        sandbox = ["--sandbox", "workspace-write", *invocation.folder_flags("--add-dir")]
        if folder.is_confined:
            sandbox = ["--dangerously-bypass-approvals-and-sandbox"]
            settings += [*_CONFINED, *(['web_search="disabled"'] if folder.is_offline else [])]
        argv = ["codex", "exec", "--json", *sandbox, *self.model_flags]
        argv += [f"--config={setting}" for setting in settings]
        return Start([*argv, "--", invocation.prompt_argument], folder.cwd)

    def logs(self, session: str, folder: Path | None) -> Iterator[Path]:
        """Search the latest days' logs. Those of sub-agents, at any depth, begin with its id."""
        for day in sorted((folder or logins.home()).glob("sessions/*/*/*/"))[-2:]:
            yield from (log for log in day.glob("rollout-*.jsonl") if session in _start_of(log))

    def follow(self, record: dict[str, Any], log: SessionLog) -> None:
        payload = table(record, "payload")
        match record.get("type"), payload:
            case "session_meta", {"id": thread, "session_id": root} if thread != root:
                log.is_subagent = True
            case "turn_context", {"model": str(model)}:
                log.models.add(model)
            case "event_msg", {"type": "task_started" | "task_complete" as kind}:
                log.is_busy = kind == "task_started"
            case "token_usage_record", {"model": str(model), "usage": used}:
                key = json.dumps([payload.get(name) for name in _REQUEST_ID])
                log.count(key, Spent(model, Tokens(*counts(used, *_COUNTS))))

    def is_bare_reply(self, event: dict[str, Any]) -> bool:
        return event.get("type") == "item.completed" and table(event, "item").get("type") != "error"

    def read(self, events: Sequence[dict[str, Any]], report: Report) -> Report:
        items, total = 0, None
        for event in events:
            match event:
                case {"type": "item.completed", "item": {"type": kind} as item} if kind != "error":
                    items, report.failure = items + 1, ""
                    report.words = str(item.get("text", "")) if kind == "agent_message" else ""
                case {"type": "item.started"}:
                    report.failure = ""
                case {"type": "error", "message": str(message)}:
                    report.failure = message
                case {"type": "turn.failed", "error": {"message": str(message)}}:
                    report.ended, report.failure = True, message
                case {"type": "turn.completed", "usage": usage}:
                    report.ended, report.failure = True, ""
                    total = Tokens(*counts(usage, *_COUNTS))
        # This total is the last resort: it names no model, and omits sub-agents and failed turns.
        if total is not None and tokens_read(report.spent) < total.read:
            report.spent = [Spent("", total, items + 1)]
        is_over = report.ended and not report.has_busy_subagent  # which is killed as Codex exits
        report.is_counted = is_over and (bool(report.spent) or not items)
        return report


def _start_of(log: Path) -> str:
    with contextlib.suppress(OSError), open_log(log) as file:
        return file.readline(4096).decode(errors="replace")
    return ""
