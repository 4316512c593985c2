"""What the makers' programs printed against the mock, and what each run must come to."""

import json
import time
from pathlib import Path

from branchwise.agents.external.base import events_in

FOLDER = Path(__file__).parents[1] / "fixtures/agents"
NAMES = ("claude", "codex", "gemini")
# A whole run's input, cached and output tokens.
TOKENS = {
    "claude": (24_800, 20_000, 400),
    "codex": (18_000, 15_000, 300),
    "gemini": (24_000, 20_000, 400),
}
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
    "model_usage_since_last_result", "turn_token_usage", "thread_token_usage", "uuid", "session_id",
}  # fmt: skip


def _trimmed(value):
    """Without long lists, this machine's paths, or the prompt and the files that it echoes."""
    if isinstance(value, dict):
        return {key: _trimmed(each) for key, each in value.items() if key not in _BULKY}
    if isinstance(value, list):
        return list(map(_trimmed, value))
    if isinstance(value, str) and ("/tmp" in value or "/worktrees/" in value or len(value) > 300):
        return "…"
    return value


def record(name, mode, home):
    """The first line says when and how it ended. Codex's lines for its own log follow the rest."""
    status = home / "out/status"
    ending = {"at": int(time.time()), "status": int(status.read_text()) if status.exists() else -15}
    logs = [log.read_bytes() for log in home.glob("out/sessions/**/*.jsonl")]
    usage = [event for event in events_in(b"".join(logs)) if event["type"] == "token_usage_record"]
    events = [ending, *events_in((home / "out/stdout").read_bytes()), *usage]
    lines = (json.dumps(_trimmed(event), ensure_ascii=False) for event in events)
    (FOLDER / f"{name}-{mode}.jsonl").write_text("".join(f"{line}\n" for line in lines))


def replay(name, mode, codex_home):
    """The ending and the output. What Codex wrote to its log is put back there."""
    first, *lines = (FOLDER / f"{name}-{mode}.jsonl").read_text().splitlines(keepends=True)
    if logged := [line for line in lines if "token_usage_record" in line]:
        thread = json.loads(lines[0])["thread_id"]
        log = codex_home / f"sessions/2026/12/26/rollout-2026-12-26T00-00-00-{thread}.jsonl"
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_text("".join(logged))
    return json.loads(first), "".join(line for line in lines if line not in logged)
