"""Recognize when an outside agent was stopped by its provider: a login, quota or network error.

Such a run says nothing about the task, so it must not be scored as an attempt.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from branchwise.agents.external.base import AgentRun, Report
from branchwise.agents.external.quota_resets import reset_in
from branchwise.engine.text import one_line, without_escapes
from branchwise.env.shell import CANNOT_RUN

_PHRASES = (
    r"not logged in|please (run /|log ?)(log)?in|login required|log ?in again|"
    r"invalid (x-)?api[ _-]key|incorrect api key|api key not valid|authentication_?error|"
    r"401 unauthorized|status:? 401|token (has )?expired|(please )?set an auth method|"
    r"credit balance|(usage|session|weekly|hour|rate) limit (reached|exceeded)|"
    r"(hit|reached) your ([\w-]+ ){0,3}limit|insufficient_quota|quota exceeded|"
    r"exceeded your current quota|exhausted your|resource_exhausted|429 too many|"
    r"overloaded_error|model_not_found|llm provider not provided|ratelimiterror|"
    r"apiconnectionerror|litellm\.(notfound|serviceunavailable|internalserver|permissiondenied|api)"
)
_ANYWHERE = re.compile(rf"(?i){_PHRASES}")
# How an error line starts, as opposed to a sentence that only mentions such an error.
_ERROR_PREFIX = r"(\S+ )?\S*error\]?:.*|you\S* (have |are )?|claude (ai )?|\S+[.-]"
_ERROR_LINE = re.compile(rf"(?i)^\W*({_ERROR_PREFIX})?({_PHRASES})")
# Errors that this attempt caused itself, so that the next attempt may well succeed.
_CAUSED_BY_ATTEMPT = re.compile(
    r"(?i)context (window|length)|(prompt|input) is too long|input token count|output token max|"
    r"max\w* (number of |session )?turns|loop detected|usage polic|content.?(filter|policy)|"
    r"flagged|safety|invalid stream"
)
_NO_SUCH_MODEL = re.compile(r"(?i)model.*(not exist|not.found|not supported)|notfounderror")
_STARTUP_ERROR = re.compile(r"(?i)error|unknown|invalid|must|cannot")
_MAX_HOSTS = 10


@dataclass(frozen=True)
class ProviderError:
    """Describe why an agent could not work, and how long until it can."""

    cause: str
    wait: float | None = None  # seconds until the stated reset
    refused: Sequence[str] = ()  # the hosts that the sandbox denied it

    @property
    def fix(self) -> str:
        if self.wait is not None:
            return "Wait, or give a --budget-time that reaches past the reset, then resume."
        fix = "Fix the agent's login, account or connection, or wait. Then resume."
        if _NO_SUCH_MODEL.search(self.cause):
            fix = "Fix the agent's model setting and resume, or rerun with another --agent-model."
        if not self.refused:
            return fix
        hosts = ", ".join(self.refused[:_MAX_HOSTS])
        return f"The sandbox denied it {hosts}; --allow-network lifts that. Otherwise: {fix}"


def of(run: AgentRun, prompt: str, idle: bool, now: datetime) -> ProviderError | None:
    """Return the provider error that stopped a run, if any. An `idle` run changed no file."""
    error, refused = _stated(run, prompt, idle, now), run.refusals.hosts
    if error is None and refused and idle and _failed_without_reason(run):
        error = ProviderError(one_line(run.said.strip().rpartition("\n")[2], 300) or "It failed")
    return error and replace(error, refused=refused)


def _failed_without_reason(run: AgentRun) -> bool:
    """Say whether a refusal may be the cause. Agents also ask for hosts that they do not need."""
    has_reason = run.outcome.exceeded or run.report.ended
    return run.refusals.is_cut_off or not (run.outcome.ok or has_reason)


def _stated(run: AgentRun, prompt: str, idle: bool, now: datetime) -> ProviderError | None:
    if run.has_events:
        return _in_report(run.report, now)
    if error := _in_output(run.prose, prompt, now, failed=not run.outcome.ok, idle=idle):
        return error
    code = 0 if run.outcome.exceeded else run.outcome.code
    never_started = code in CANNOT_RUN or (run.owes_events and code > 0)
    return _startup_error(run.prose) if idle and never_started else None


def _in_report(report: Report, now: datetime) -> ProviderError | None:
    if not report.failure or _CAUSED_BY_ATTEMPT.search(report.failure):
        return None
    wait = reset_in(report.failure, now)
    if report.resets_at is not None:
        wait = max(0.0, report.resets_at - now.timestamp())
    return ProviderError(one_line(report.failure, 300), wait)


def _in_output(
    output: str, prompt: str, now: datetime, *, failed: bool, idle: bool
) -> ProviderError | None:
    """Search plain output for a provider error that is not an echo of the prompt.

    If the run both failed and changed nothing, any mention counts. If only one of those holds, the
    line must also be shaped like an error message.
    """
    if not (failed or idle):
        return None
    pattern, tail = _ANYWHERE if failed and idle else _ERROR_LINE, output[-3000:]
    lines = [line.strip() for line in without_escapes(tail).splitlines()]
    echoed = [line.strip() for line in prompt.splitlines() if _ANYWHERE.search(line)]
    own = [line for line in lines if not any(each in line for each in echoed)]
    if cause := next(filter(pattern.search, own), None):
        return ProviderError(one_line(cause, 300), reset_in("\n".join(own), now))
    return None


def _startup_error(output: str) -> ProviderError:
    lines = output.strip().splitlines() or ["Its command failed, and printed nothing"]
    return ProviderError(one_line(next(filter(_STARTUP_ERROR.search, lines), lines[-1]), 300))
