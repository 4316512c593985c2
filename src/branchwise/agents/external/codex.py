"""Run Codex as an outside agent, and read its usage and errors from its events and its log."""

import contextlib
import glob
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
    events_in,
)
from branchwise.agents.external.logins import codex as logins
from branchwise.agents.external.logins.base import Login
from branchwise.models.prices import Tokens
from branchwise.process.command import MIB

_COUNTS = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens")
# Apps would act on the user's accounts, with no prompt. The others call hosts besides its API.
_CONFINED = (
    "features.apps=false", "features.plugins=false", "analytics.enabled=false",
    "check_for_update_on_startup=false",
)  # fmt: skip
_MAX_LOG = 512 * MIB


class Codex(AgentProgram):
    title = "Codex"
    reports = True

    def offer(self, folder: AgentFolder, name: str, command: str) -> str:
        return command  # Inside its own sandbox or ours, it asks no permission.

    async def log_in(self, login: Login) -> None:
        await logins.gather(login)

    async def start(self, invocation: Invocation) -> Start:
        folder = invocation.folder
        keys = [key for key in invocation.keys if folder.is_confined or key in os.environ]
        # Set the keys to empty, since a list of variables to exclude would replace the user's list.
        settings = [f'shell_environment_policy.set.{key}=""' for key in keys]
        sandbox = ["--sandbox", "workspace-write"]
        if folder.is_confined:
            sandbox = ["--dangerously-bypass-approvals-and-sandbox"]
            settings += [*_CONFINED, *(['web_search="disabled"'] if folder.is_offline else [])]
        argv = ["codex", "exec", "--json", *sandbox, *self.model_flags]
        argv += [f"--config={setting}" for setting in settings]
        return Start([*argv, "--", invocation.prompt_argument], folder.cwd)

    def read(self, events: Sequence[dict[str, Any]], folder: Path | None = None) -> Report:
        report, items, total = Report(), 0, None
        for event in events:
            match event:
                case {"type": "thread.started", "thread_id": str(thread)}:
                    report.spent = _requests_of(thread, folder or logins.home())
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
        if total is not None and sum(each.tokens.read for each in report.spent) < total.read:
            report.spent = [Spent("", total, items + 1)]
        report.is_counted = report.ended and (bool(report.spent) or not items)
        return report


def _requests_of(thread: str, home: Path) -> list[Spent]:
    """Read usage from Codex's session log. Its events name no model and omit failed turns."""
    requests = []
    for log in home.glob(f"sessions/*/*/*/rollout-*-{glob.escape(thread)}.jsonl"):
        with contextlib.suppress(OSError):
            if log.is_symlink() or not log.is_file() or log.stat().st_size > _MAX_LOG:
                continue  # The model's code can write there.
            for event in events_in(log.read_bytes()):
                match event:
                    case {"type": "token_usage_record", "payload": {"model": model, "usage": used}}:
                        requests.append(Spent(str(model), Tokens(*counts(used, *_COUNTS))))
    return requests
