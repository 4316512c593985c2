"""Run Claude Code as an outside agent, and read its usage and errors from its events and logs."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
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
    tokens_read,
)
from branchwise.agents.external.logins import claude as logins
from branchwise.agents.external.logins.base import Login
from branchwise.engine.values import as_score
from branchwise.models.prices import Tokens

# Our sandbox takes the place of its prompts and of its own sandbox, which could not start in ours.
_CONFINED = (
    "--permission-mode", "bypassPermissions", "--settings", '{"sandbox": {"enabled": false}}',
    "--strict-mcp-config",
)  # fmt: skip
# Without the first, it refuses to skip its prompts as root.
_CONFINED_ENV = {"IS_SANDBOX": "1", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
# A measurement may get a day. A command that hangs still ends within --agent-timeout's default.
_LONG_TIMEOUTS = {"BASH_DEFAULT_TIMEOUT_MS": "900000", "BASH_MAX_TIMEOUT_MS": "86400000"}
_MESSAGE_USAGE = (
    "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens",
)  # fmt: skip
_MODEL_USAGE = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens")


class Claude(AgentProgram):
    title = "Claude Code"
    reports = counts_dollars = True
    usual_model, dearest_model = "claude-opus-5-6", "claude-fable-5"

    def offer(self, folder: AgentFolder, name: str, command: str) -> str:
        return command if folder.is_confined else folder.simple_command(name, command)

    async def log_in(self, login: Login) -> None:
        await logins.gather(login)

    async def start(self, invocation: Invocation) -> Start:
        folder = invocation.folder
        argv = ["claude", "-p", invocation.prompt_argument, "--output-format", "stream-json"]
        argv += ["--verbose", *self.model_flags]
        if invocation.usd is not None:
            argv += ["--max-budget-usd", f"{invocation.usd:.4f}"]
        script = invocation.startup_script(os.environ.get("CLAUDE_ENV_FILE"), unsets_keys_if="true")
        env, allowed = {"CLAUDE_ENV_FILE": script}, list(invocation.runs)
        if invocation.calls:
            env |= _LONG_TIMEOUTS
            allowed.append(f"{MEASURE}:*")
        if folder.is_confined:
            web = ["--disallowedTools", "WebSearch", "WebFetch"] if folder.is_offline else []
            return Start([*argv, *_CONFINED, *web], folder.cwd, env | _CONFINED_ENV)
        argv += [*invocation.folder_flags("--add-dir"), "--permission-mode", "acceptEdits"]
        if allowed:
            argv += ["--allowedTools", *(f"Bash({line})" for line in allowed)]
        return Start(argv, folder.cwd, env)

    def logs(self, session: str, folder: Path | None) -> Iterator[Path]:
        home = folder or Path(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude").expanduser()
        yield from home.glob(f"projects/*/{session}.jsonl")
        yield from home.glob(f"projects/*/{session}/subagents/**/*.jsonl")

    def follow(self, record: dict[str, Any], log: SessionLog) -> None:
        match record:
            case {"type": "assistant", "message": {"id": str(key), "usage": _} as message}:
                log.count(key, _with_block(message, log.requests.get(key)))
            case {"type": "api-request", "params": {"model": str(model), "max_tokens": int(limit)}}:
                log.models.add(model)
                log.reply_limit = max(log.reply_limit, limit)
            case {"attachment": {"type": "budget_usd", "used": used}}:  # before each request
                log.usd = max(as_score(used) or 0, log.usd or 0)

    def read(self, events: Sequence[dict[str, Any]], report: Report) -> Report:
        result, messages = None, dict[str, Spent]()
        for event in events:
            match event:
                case {"type": "assistant", "message": {"id": str(key), "usage": _} as message}:
                    messages[key] = _with_block(message, messages.get(key))
                    result, report.failure = None, ""  # A background task can outlast a result.
                case {"subtype": "api_retry"}:
                    status = event.get("error_status") or "no answer"
                    report.failure = f"Its requests keep failing ({status})"
                case {"rate_limit_info": {"status": status} as limit}:
                    is_refused = status == "rejected"
                    report.resets_at = as_score(limit.get("resetsAt")) if is_refused else None
                case {"total_cost_usd": _}:
                    result = event
        if tokens_read(report.spent) < tokens_read(messages.values()):  # Its log is behind, or off.
            report.spent, report.usd = list(messages.values()), None
        if result:
            _read_result(result, report)
        return report


def _with_block(message: dict[str, Any], earlier: Spent | None) -> Spent:
    """Count a reply, which is logged once for each block of its content.

    A block that is logged before the reply ends has no count of its tokens, so each byte is one.
    """
    spent = _spent(str(message.get("model")), message["usage"], _MESSAGE_USAGE)
    if message.get("stop_reason") or spent.tokens == Tokens():
        return spent
    written = (earlier or spent).tokens.written + len(json.dumps(message.get("content")))
    return replace(spent, tokens=replace(spent.tokens, written=written))


def _read_result(result: dict[str, Any], report: Report) -> None:
    match result:
        case {"result": str(text)} | {"errors": [str(text), *_]}:
            report.words = text
    report.out_of_share = result.get("subtype") == "error_max_budget_usd"
    has_failed = result.get("is_error") and not report.out_of_share
    report.failure = (report.words or "It failed, and gave no reason") if has_failed else ""
    report.ended = True
    match result:
        case {"modelUsage": dict(models)} if models:  # `usage` leaves its subagents out
            spent = [_spent(name, usage, _MODEL_USAGE) for name, usage in models.items()]
        case _:
            spent = [_spent("", result.get("usage"), _MESSAGE_USAGE)]
    report.take_total(spent, as_score(result["total_cost_usd"]))


def _spent(model: str, usage: object, names: Sequence[str]) -> Spent:
    fresh, cached, stored, written = counts(usage, *names)
    return Spent(model, Tokens(fresh + cached + stored, written, cached, stored))
