"""Reading an agent's run: what it cost, whether it was locked out, and until when."""

import asyncio
import time
from datetime import UTC, datetime

import pytest
from agents.recordings import LOCKOUTS, NAMES, TOKENS, replay

from branchwise.agents.choice import MAKERS
from branchwise.agents.external import provider_errors
from branchwise.agents.external.base import AgentRun, Report, Spent, events_in
from branchwise.agents.external.budget import AgentBudget
from branchwise.agents.external.command import OwnCommand, denied_write
from branchwise.agents.external.quota_resets import reset_in
from branchwise.agents.external.session import Session
from branchwise.engine.budget import NOTHING, Budget, Usage
from branchwise.engine.errors import Exhausted
from branchwise.engine.run_state import RunState
from branchwise.engine.scope import Scope
from branchwise.env.benchmark_lock import BenchmarkLock
from branchwise.env.proxied import Refusals
from branchwise.models.prices import Pricing, Tokens
from branchwise.process.command import Outcome

NOON = datetime(2026, 1, 5, 12, 0, 20, tzinfo=UTC)
SHARE = Usage.of_call(50_000, 0, 0.25, estimated=True)


@pytest.fixture(autouse=True)
def in_utc():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


@pytest.fixture
def replayed(tmp_path):
    def read(name, mode, folder=tmp_path):
        ending, output = replay(name, mode, folder)
        (tmp_path / "output").write_text(output)
        session = Session(MAKERS[name](), tmp_path / "output", tmp_path)
        session.read_on()
        report = session.report(events_in(output.encode()))
        ran = AgentRun(
            Outcome(ending["status"]), report, owes_events=True, has_events=True, prose=""
        )
        return ran, datetime.fromtimestamp(ending["at"], UTC)

    return read


def budget(name, model=None, price=None):
    return AgentBudget(MAKERS[name](model), workers=1, price=price)


@pytest.mark.parametrize("name", NAMES)
def test_recorded_usage(name, replayed):
    usage = budget(name, price=(2, 10)).charge(replayed(name, "ok")[0].report, SHARE)
    request = Tokens(6000, 100, 5000)
    router, worker = (Pricing(f"gemini-{n}").cost(request) for n in ("3.5-flash-lite", "3.8-flash"))
    codex = Pricing("gpt-6.3-astra").cost(request) or Pricing("", given=(2, 10)).cost(request)
    usd = {"claude": 0.032, "codex": 3 * codex, "gemini": router + 3 * worker}[name]
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens) == TOKENS[name]
    assert (usage.calls, usage.estimated, usage.usd) == (1, 0, pytest.approx(usd))


def test_budgets_that_an_agent_might_never_use_up():
    priced = budget("claude"), budget("codex", "gpt-5.5"), budget("gemini", price=(1, 2))
    assert [each.idle_budgets() for each in priced] == [[], [], []]
    assert budget("codex").idle_budgets() == budget("codex", "unheard-of").idle_budgets() == ["usd"]
    assert AgentBudget(OwnCommand("true"), 1, price=(1, 2)).idle_budgets() == ["tokens", "usd"]


@pytest.mark.parametrize(("name", "mode"), LOCKOUTS)
def test_recorded_lockouts(name, mode, replayed):
    (cause, hours), (ran, then) = LOCKOUTS[name, mode], replayed(name, mode)
    found = provider_errors.of(ran, "", idle="@" not in mode, now=then)
    usage = budget(name).charge_for_provider_error(ran.report, SHARE)
    assert cause in found.cause
    assert ("--agent-model" in found.fix) == (mode == "model")
    if mode == "spend":
        assert then.timestamp() + found.wait == datetime(2027, 1, 1, tzinfo=UTC).timestamp()
    else:
        assert found.wait == (hours and pytest.approx(hours * 3600, abs=300))
    assert usage.input_tokens >= 12_000 if "@" in mode else usage == NOTHING
    assert not usage.estimated


@pytest.mark.parametrize("name", NAMES)
def test_recorded_words_about_logins_are_no_lockout(name, replayed):
    ran, then = replayed(name, "idle")
    assert ran.said.startswith("Done. The /login route")
    assert provider_errors.of(ran, "", idle=True, now=then) is None


@pytest.mark.parametrize("name", NAMES)
def test_a_recorded_kill_is_no_lockout(name, replayed):
    ran, then = replayed(name, "hang@2")
    assert provider_errors.of(ran, "", idle=False, now=then) is None


def test_codex_without_its_log(replayed, tmp_path):
    whole, failed = (replayed("codex", m, tmp_path / "lost")[0].report for m in ("ok", "down@2"))
    usage = budget("codex").charge(whole, SHARE)
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens) == TOKENS["codex"]
    assert usage.usd is None
    listed = Pricing("gpt-5.5").cost(Tokens(18_000, 300, 15_000))
    assert budget("codex", "gpt-5.5").charge(whole, SHARE).usd == pytest.approx(listed)
    usage = budget("codex").charge_for_provider_error(failed, SHARE)
    assert (usage.tokens, usage.usd, usage.estimated) == (SHARE.tokens, SHARE.usd, 1)


def test_many_short_prompts_are_not_priced_as_a_long_one():
    report = Report(spent=[Spent("gpt-5.5", Tokens(1_000_000), requests=30)], is_counted=True)
    short = Pricing("gpt-5.5").cost(Tokens(1000))
    assert budget("codex").charge(report, SHARE).usd == pytest.approx(1000 * short)


def test_open_shares_are_no_progress():
    async def main():
        run_state = RunState(Budget(usd=1), workers=1, seed=0)
        async with budget("claude").share(Scope(run_state), False) as (hold, _):
            during = hold.reserved.usd, run_state.ledger.progress()
            hold.release(Usage(known_usd=0.25))
        return during, run_state.ledger.progress()

    assert asyncio.run(main()) == ((1, 0), pytest.approx(25))


@pytest.mark.parametrize("name", NAMES)
def test_events_of_odd_shapes_are_passed_over(name):
    output = b"""Welcome\n[1]\n\xff\n{"type": "assistant", "message": 1}\n{"type": "turn.failed"}
        {"type": "turn.completed", "usage": {"input_tokens": "many"}}
        {"type": "result", "status": "success", "stats": {"models": {"a": 1}}, "total_cost_usd": []}
        {"type": "torn"""
    usage = budget(name).charge(MAKERS[name]().read(events_in(output), Report()), SHARE)
    assert usage == SHARE


@pytest.mark.parametrize("failure", ["Prompt is too long", "Maximum session turns exceeded"])
def test_an_error_of_the_experiments_own_making_is_no_lockout(failure):
    ran = AgentRun(Outcome(1), Report(ended=True, failure=failure), True, True, "")
    assert provider_errors.of(ran, "", idle=True, now=NOON) is None


@pytest.mark.parametrize(
    ("outcome", "report", "is_cut_off", "is_outage"),
    [
        (Outcome(1), Report(), False, True),
        (Outcome(1), Report(ended=True, failure="fetch failed"), False, True),
        (Outcome(0), Report(), True, True),
        (Outcome(-9, exceeded="seconds"), Report(), True, True),
        (Outcome(-9, exceeded="seconds"), Report(), False, False),
        (Outcome(0), Report(ended=True), False, False),
        (Outcome(1), Report(ended=True, failure="Prompt is too long"), False, False),
        (Outcome(1), Report(ended=True, out_of_share=True), False, False),
    ],
)
def test_a_denied_host_is_blamed_only_if_it_may_be_the_cause(
    outcome, report, is_cut_off, is_outage
):
    ran = AgentRun(outcome, report, True, True, "", Refusals(["a.invalid:443"], is_cut_off))
    found = provider_errors.of(ran, "", idle=True, now=NOON)
    assert bool(found) == is_outage
    assert not found or "a.invalid:443; --allow-network" in found.fix


@pytest.mark.parametrize(
    "line",
    [
        "/bin/sh: 1: cannot create {}: Read-only file system",
        "/bin/bash: line 1: {}: Permission denied",
        "touch: cannot touch '{}': Permission denied",
        "mkdir: cannot create directory \u2018{}\u2019: Read-only file system",
        "OSError: [Errno 30] Read-only file system: '{}'",
        "Error: EROFS: read-only file system, open '{}'",
        "open {}: operation not permitted",
        "sh: 1: cannot create ../a b/c: Read-only file system",
    ],
)
def test_a_denied_write_is_named(line, tmp_path):
    remark = denied_write(f"Starting\n{line.format(tmp_path / 'a b/c')}\nDone", tmp_path / "work")
    assert remark.endswith(f"to {tmp_path}/a b/c. To allow that, give --allow-write {tmp_path}")
    assert not denied_write("/bin/sh: 1: ./agent.sh: Permission denied", tmp_path)


@pytest.mark.parametrize(
    ("words", "status", "idle", "is_lockout"),
    [
        ("litellm.AuthenticationError: 401", 0, True, True),
        ("litellm.NotFoundError: The model `nope` does not exist", 0, True, True),
        ("Invalid API key · Please run /login", 0, True, True),
        ("You've hit your 5-hour limit · resets 9:25pm (UTC)", 0, True, True),
        ("Session limit reached", 0, True, True),
        ("ERROR: unexpected status 401 Unauthorized", 1, False, True),
        ("The server said: quota exceeded", 1, True, True),
        ("sh: 1: agent: not found", 127, True, True),
        ("I looked at the /login route, and left it.", 0, True, False),
        ("I looked at the /login route, and left it.", 1, True, False),
        ("The page for users who are not logged in is fast already.", 0, True, False),
        ("FAILED test_login - got 401 Unauthorized", 1, False, False),
        ("> Goal: Speed up the page that says invalid API key.", 1, True, False),
        ("Rate limit exceeded, retrying", 0, False, False),
    ],
)
def test_prose(words, status, idle, is_lockout):
    ran = AgentRun(Outcome(status), Report(), owes_events=False, has_events=False, prose=words)
    found = provider_errors.of(
        ran, "Goal: Speed up the page that says invalid API key.", idle, NOON
    )
    assert (found and found.cause) == (words if is_lockout else None)


@pytest.mark.parametrize(
    ("words", "seconds"),
    [
        ("Try again in 2 days 3 hours 1 minute.", 183_660),
        ("Please retry in 12.5s", 12.5),
        ("Your daily quota will reset after 1h2m3s.", 3723),
        ("Quota exceeded: GenerateRequestsPerDay. Please retry in 34.07s.", None),
        ("limit reached · resets 3pm (Europe/Paris)", 7180),
        ("resets 11:30am (UTC)", 84_580),
        ("resets Jan 6, 4:16pm (UTC)", 101_740),
        ("try again at 12:00 PM.", 40),
        ("try again at Jan 7th, 2026 2:56 AM.", 140_140),
        ("You will regain access on 2026-01-06 at 00:00 UTC.", 43_180),
        ("resets Feb 30, 4pm", None),
        ("Try again 3 times.", None),
        ("Quota exceeded", None),
    ],
)
def test_stated_resets(words, seconds):
    assert reset_in(words, NOON) == seconds


def test_a_reset_in_the_new_year():
    assert reset_in("resets Jan 1, 1am (UTC)", datetime(2026, 12, 31, 23, tzinfo=UTC)) == 7200


def test_agents_are_stopped_when_waiting_would_leave_no_time_to_measure():
    async def main():
        benchmark_lock, at_work = BenchmarkLock(), asyncio.Event()

        async def agent():
            async with benchmark_lock.working():
                at_work.set()
                await asyncio.Event().wait()

        task = asyncio.create_task(agent())
        await at_work.wait()
        async with benchmark_lock.exclusive(
            RunState(Budget(seconds=600), 1, 0).ledger, seconds=700
        ):
            with pytest.raises(Exhausted, match="seconds"):
                await task

    asyncio.run(main())
