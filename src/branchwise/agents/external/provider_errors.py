"""Telling an agent that could not work from one that chose not to."""

import re
from dataclasses import dataclass
from datetime import datetime

from branchwise.agents.external.base import AgentRun, Report
from branchwise.agents.external.quota_resets import reset_in
from branchwise.engine.text import one_line, without_escapes
from branchwise.env.shell import CANNOT_RUN

_REFUSAL = (
    r"not logged in|please (run /|log ?)(log)?in|login required|log ?in again|"
    r"invalid (x-)?api[ _-]key|incorrect api key|api key not valid|authentication_?error|"
    r"401 unauthorized|status:? 401|token (has )?expired|(please )?set an auth method|"
    r"credit balance|(usage|session|weekly|hour|rate) limit (reached|exceeded)|"
    r"(hit|reached) your ([\w-]+ ){0,3}limit|insufficient_quota|quota exceeded|"
    r"exceeded your current quota|exhausted your|resource_exhausted|429 too many|"
    r"overloaded_error|model_not_found|llm provider not provided|ratelimiterror|"
    r"apiconnectionerror|litellm\.(notfound|serviceunavailable|internalserver|permissiondenied|api)"
)
_ANYWHERE = re.compile(rf"(?i){_REFUSAL}")
# As a program's error begins, and a sentence about such an error does not.
_LEAD = r"(\S+ )?\S*error\]?:.*|you\S* (have |are )?|claude (ai )?|\S+[.-]"
_AS_AN_ERROR = re.compile(rf"(?i)^\W*({_LEAD})?({_REFUSAL})")
# Errors that this experiment brought about, and that the next one need not meet.
_OWN_DOING = re.compile(
    r"(?i)context (window|length)|(prompt|input) is too long|input token count|output token max|"
    r"max\w* (number of |session )?turns|loop detected|usage polic|content.?(filter|policy)|"
    r"flagged|safety|invalid stream"
)
_NO_SUCH_MODEL = re.compile(r"(?i)model.*(not exist|not.found|not supported)|notfounderror")
_COMPLAINT = re.compile(r"(?i)error|unknown|invalid|must|cannot")


@dataclass(frozen=True)
class ProviderError:
    cause: str
    wait: float | None = None  # seconds until the stated reset

    @property
    def fix(self) -> str:
        if self.wait is not None:
            return "Wait, or give a --budget-time that reaches past the reset, then resume."
        if _NO_SUCH_MODEL.search(self.cause):
            return "Start a new run with another --agent-model, or mend its own setting and resume."
        return "Mend its login, account or connection, or wait, then resume."


def of(ran: AgentRun, prompt: str, idle: bool, now: datetime) -> ProviderError | None:
    """Why a run was no experiment, if it was none. An `idle` one has changed no file."""
    if ran.has_events:
        return _in_report(ran.report, now)
    if found := _in_prose(ran.prose, prompt, now, failed=not ran.outcome.ok, idle=idle):
        return found
    code = 0 if ran.outcome.exceeded else ran.outcome.code
    never_started = code in CANNOT_RUN or (ran.owes_events and code > 0)
    return _at_the_start(ran.prose) if idle and never_started else None


def _in_report(report: Report, now: datetime) -> ProviderError | None:
    if not report.failure or _OWN_DOING.search(report.failure):
        return None
    wait = reset_in(report.failure, now)
    if report.resets_at is not None:
        wait = max(0.0, report.resets_at - now.timestamp())
    return ProviderError(one_line(report.failure, 300), wait)


def _in_prose(
    output: str, prompt: str, now: datetime, *, failed: bool, idle: bool
) -> ProviderError | None:
    """The more else speaks of a failure, the less its words must look like an error."""
    if not (failed or idle):
        return None
    pattern, ending = _ANYWHERE if failed and idle else _AS_AN_ERROR, output[-3000:]
    lines = [line.strip() for line in without_escapes(ending).splitlines()]
    echoed = [line.strip() for line in prompt.splitlines() if _ANYWHERE.search(line)]
    own = [line for line in lines if not any(each in line for each in echoed)]
    if cause := next(filter(pattern.search, own), None):
        return ProviderError(one_line(cause, 300), reset_in("\n".join(own), now))
    return None


def _at_the_start(output: str) -> ProviderError:
    lines = output.strip().splitlines() or ["Its command failed, and printed nothing"]
    return ProviderError(one_line(next(filter(_COMPLAINT.search, lines), lines[-1]), 300))
