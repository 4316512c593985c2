"""What the makers' programs printed against the mock, and what each run must come to."""

import json
import time
from pathlib import Path

from branchwise.agents.external.base import events_in
from branchwise.models.prices import Pricing, Tokens

FOLDER = Path(__file__).parents[1] / "fixtures/agents"
NAMES = ("claude", "codex", "gemini")
# A whole run's input, cached and output tokens.
TOKENS = {
    "claude": (24_800, 20_000, 400),
    "codex": (18_000, 15_000, 300),
    "gemini": (24_000, 20_000, 400),
}
# The variable that names each program's folder, and where its session logs are in that.
LOGS = {
    "claude": ("CLAUDE_CONFIG_DIR", "projects"),
    "codex": ("CODEX_HOME", "sessions"),
    "gemini": ("GEMINI_CLI_HOME", ".gemini/tmp"),
}
# How many requests its logs show when it hangs with `team-hang@3`. Gemini CLI makes two more, to
# choose its models.
LOGGED_BY_TEAM = {"claude": 8, "codex": 9, "gemini": 5}
# For each of the mock's modes: words of the cause, and the hours until the reset that it states.
LOCKOUTS = {
    ("claude", "auth"): ("Invalid API key", None),
    ("claude", "credit"): ("Credit balance is too low", None),
    ("claude", "quota"): ("hit your 5-hour limit", 2),
    ("claude", "week"): ("hit your weekly limit", 55.5),
    ("claude", "spend"): ("reached your specified API usage limits", None),
    ("claude", "down"): ("529 Overloaded", None),
    ("claude", "model"): ("issue with the selected model", None),
    ("claude", "offline"): ("keep failing (no answer)", None),
    ("claude", "quota@2"): ("hit your 5-hour limit", 2),
    ("claude", "down@2"): ("529 Overloaded", None),
    ("codex", "auth"): ("Incorrect API key", None),
    ("codex", "credit"): ("Quota exceeded", None),
    ("codex", "quota"): ("hit your usage limit", 2),
    ("codex", "week"): ("hit your usage limit", 55.5),
    ("codex", "down"): ("at capacity", None),
    ("codex", "model"): ("does not exist", None),
    ("codex", "offline"): ("Reconnecting", None),
    ("codex", "quota@2"): ("hit your usage limit", 2),
    ("codex", "down@2"): ("at capacity", None),
    ("gemini", "auth"): ("API key not valid", None),
    ("gemini", "credit"): ("exhausted your daily quota", None),
    ("gemini", "down"): ("overloaded", None),
    ("gemini", "model"): ("not found", None),
    ("gemini", "offline"): ("fetch failed", None),
    ("gemini", "credit@2"): ("exhausted your daily quota", None),
    ("gemini", "down@2"): ("overloaded", None),
}
_BULKY = {
    "tools", "slash_commands", "terminal_slash_commands", "agents", "skills", "plugins",
    "capabilities", "memory_paths", "tool_use_result", "tool_result_meta", "subagent_stats",
    "model_usage_since_last_result", "turn_token_usage", "uuid", "base_instructions", "toolCalls",
}  # fmt: skip
_TELLING = {
    "assistant", "api-request", "budget_usd", "session_meta", "turn_context", "task_started",
    "task_complete", "token_usage_record", "gemini",
}  # fmt: skip


def charge_after(name, requests):
    """The input tokens and dollars of a run that is killed after so many of the mock's answers."""
    read, reply = 6200 if name == "claude" else 6000, 65_536 if name == "gemini" else 128_000
    model = {"claude": "claude-opus-5-6", "codex": "gpt-6.3-astra", "gemini": "gemini-3.8-flash"}
    pricing, prompt = Pricing(model[name]), read + 100 + 50_000
    each = 0.008 if name == "claude" else pricing.cost(Tokens(read, 100, 5000))
    worst = pricing.most_expensive(prompt, reply)
    worst = worst or Pricing("claude-fable-5").most_expensive(prompt, reply)
    return requests * read + prompt, requests * each + worst


def _trimmed(value):
    """Without long lists, this machine's paths, or the prompt and the files that it echoes."""
    if isinstance(value, dict):
        return {key: _trimmed(each) for key, each in value.items() if key not in _BULKY}
    if isinstance(value, list):
        return list(map(_trimmed, value))
    if isinstance(value, str) and ("/tmp" in value or "/worktrees/" in value or len(value) > 300):
        return "…"
    return value


def _tells_of_spending(record):
    parts = (record, record.get("payload", {}), record.get("attachment", {}))
    return any(part.get("type") in _TELLING for part in parts)


def _logged(folder):
    for log in sorted(folder.rglob("*.jsonl")):
        # Claude Code names a folder after the path that it works in.
        path = "/".join("work" if p[0] == "-" else p for p in log.relative_to(folder).parts)
        records = filter(_tells_of_spending, events_in(log.read_bytes()))
        yield from ({"log": path, "record": each} for each in records)


def record(name, mode, home):
    """The first line says when and how it ended. The records of its logs follow its events."""
    status = home / "out/status"
    ending = {"at": int(time.time()), "status": int(status.read_text()) if status.exists() else -15}
    events = [ending, *events_in((home / "out/stdout").read_bytes()), *_logged(home / "out/logs")]
    (FOLDER / f"{name}-{mode}.jsonl").write_text(_as_lines(map(_trimmed, events)))


def replay(name, mode, folder):
    """The ending and the output. What it wrote to its logs is put back in its folder."""
    ending, *lines = events_in((FOLDER / f"{name}-{mode}.jsonl").read_bytes())
    for path in {line["log"] for line in lines if "log" in line}:
        log = folder / LOGS[name][1] / path
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_text(_as_lines(line["record"] for line in lines if line.get("log") == path))
    return ending, _as_lines(line for line in lines if "log" not in line)


def _as_lines(records):
    return "".join(f"{json.dumps(record, ensure_ascii=False)}\n" for record in records)
