"""Following an agent's session logs, and what it is charged if it is killed."""

import asyncio
import json
import os

import pytest
from agents.recordings import LOGGED_BY_TEAM, NAMES, charge_after, replay

from branchwise.agents.choice import MAKERS
from branchwise.agents.external.base import events_in
from branchwise.agents.external.budget import AgentBudget
from branchwise.agents.external.session import Session
from branchwise.engine.budget import Budget, Quote, Usage
from branchwise.engine.journal.file import FORMAT, Journal
from branchwise.engine.journal.history import History
from branchwise.engine.run_state import RunState
from branchwise.engine.scope import Scope
from branchwise.models.prices import Pricing, Tokens


def share(tokens=0, usd=None):
    return Usage.of_call(tokens, 0, usd, estimated=True)


LARGE = share(10**7, 100)


class Replayed:
    """A recorded run, whose files a test may change."""

    def __init__(self, folder, name, mode):
        self.program, self.output = MAKERS[name](), folder / "output"
        self.output.write_text(replay(name, mode, folder)[1])
        self.logs = sorted(folder.rglob("*.jsonl"))
        self.session = Session(self.program, self.output, folder)

    def charge(self, given=LARGE, price=None):
        self.session.read_on()
        report = self.session.report(events_in(self.output.read_bytes()))
        return AgentBudget(self.program, 1, price).charge(report, given)


@pytest.fixture
def replayed(tmp_path):
    return lambda name, mode="hang@2": Replayed(tmp_path, name, mode)


def append(file, *records):
    with file.open("a") as log:
        log.writelines(f"{json.dumps(record)}\n" for record in records)


def keep_lines(file, is_kept):
    file.write_text("".join(filter(is_kept, file.read_text().splitlines(keepends=True))))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("mode", ["hang@2", "team-hang@3"])
def test_a_kill_is_charged_the_logged_requests_and_one_more(name, mode, replayed):
    usage = replayed(name, mode).charge()
    requests = LOGGED_BY_TEAM[name] if "team" in mode else 2
    assert (usage.input_tokens, usage.usd) == pytest.approx(charge_after(name, requests))
    assert usage.output_tokens >= 100 * requests + MAKERS[name].reply_limit
    assert (usage.calls, usage.estimated) == (1, 1)


@pytest.mark.parametrize("name", NAMES)
def test_the_further_request_stops_at_the_share(name, replayed):
    run = replayed(name)
    capped, passed = run.charge(share(50_000, 0.2)), run.charge(share(1000, 0.001))
    assert (capped.tokens, capped.usd) == (50_000, 0.2)
    assert 12_200 <= passed.tokens < 14_000
    assert 0.001 < passed.usd < 0.2
    assert run.charge(share()) == run.charge()


@pytest.mark.parametrize("name", NAMES)
def test_a_first_request_with_no_known_model_has_the_dearest_price(name, replayed):
    run = replayed(name)
    run.logs[0].write_text("")
    keep_lines(run.output, lambda line: '"init"' in line or "thread.started" in line)
    worst = Pricing(run.program.dearest_model).most_expensive(50_000, run.program.reply_limit)
    assert run.charge().usd == pytest.approx(worst, abs=0.001)
    assert run.charge(price=(1, 0)).usd == pytest.approx(0.05, abs=0.0001)


def test_a_model_with_no_price_is_charged_its_share_of_the_dollars(replayed):
    run = replayed("codex")
    run.logs[0].write_text(run.logs[0].read_text().replace("gpt-6.3-astra", "unheard-of"))
    assert (run.charge().usd, run.charge().input_tokens) == (100, charge_after("codex", 2)[0])
    assert run.charge(share()).usd is None


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("in_its_place", [None, os.mkfifo, os.mkdir, "link"])
@pytest.mark.parametrize("was_read", [False, True])
def test_without_its_log_it_is_charged_what_its_events_show_and_one_more(
    name, in_its_place, was_read, replayed
):
    run = replayed(name)
    if was_read:
        run.charge()
    moved = run.logs[0].rename(run.output.with_name("moved"))
    if in_its_place == "link":
        run.logs[0].symlink_to(moved)
    elif in_its_place:
        in_its_place(run.logs[0])
    usage, (tokens, usd) = run.charge(), charge_after(name, 2)
    assert tokens <= usage.input_tokens < 3 * tokens
    assert usd * 0.999 <= usage.usd < 10
    assert (run.charge(share(1)).tokens > 12_000) == (was_read or name == "claude")


@pytest.mark.parametrize("name", NAMES)
def test_output_that_is_no_events_is_charged_the_share_and_none_at_all_one_request(name, tmp_path):
    run = Replayed(tmp_path, name, "hang@2")
    run.output.write_text("")
    assert run.charge().tokens == 50_000 + run.program.reply_limit
    run.output.write_text("Working on it.\n")
    assert (run.charge().tokens, run.charge().usd) == (LARGE.tokens, LARGE.usd)


def test_a_total_in_claude_codes_log_does_not_count_once_its_events_are_ahead(replayed):
    run = replayed("claude")
    append(run.logs[0], {"attachment": {"type": "budget_usd", "used": 0.01}})
    message = {"id": "new", "model": "claude-opus-5-6", "usage": {"input_tokens": 900_000}}
    before = run.charge().usd
    append(run.output, {"type": "assistant", "message": message})
    assert run.charge().usd > before + 3


@pytest.mark.parametrize("name", NAMES)
def test_emptying_a_log_takes_nothing_off_the_charge(name, replayed):
    run = replayed(name)
    before = run.charge()
    run.logs[0].write_text("")
    assert run.charge() == before


@pytest.mark.parametrize("name", NAMES)
def test_a_log_is_read_as_it_grows(name, replayed):
    run = replayed(name)
    whole = run.logs[0].read_bytes()
    for size in [*range(0, len(whole), 97), len(whole)]:
        run.logs[0].write_bytes(whole[:size])
        usage = run.charge()
    assert (usage.input_tokens, usage.usd) == pytest.approx(charge_after(name, 2))


def test_a_long_tool_result_lengthens_the_next_prompt_up_to_the_context(replayed):
    run = replayed("codex")
    append(run.logs[0], {"output": "x" * 200_000})
    assert run.charge().input_tokens == pytest.approx(12_000 + 6100 + 200_000, abs=100)
    append(run.logs[0], {"output": "x" * 2_000_000})
    assert run.charge().input_tokens == 12_000 + Pricing("gpt-6.3-astra").context()


def test_a_reply_that_claude_code_logs_before_its_end_counts_a_token_for_each_byte(replayed):
    run = replayed("claude")
    before = run.charge().output_tokens
    message = {"id": "new", "model": "m", "usage": {"input_tokens": 9, "output_tokens": 1}}
    block = {"type": "assistant", "message": message | {"content": "x" * 1000}}
    append(run.logs[0], block, block)
    assert run.charge().output_tokens - before == pytest.approx(2000, abs=10)
    message |= {"stop_reason": "end_turn", "usage": {"input_tokens": 9, "output_tokens": 300}}
    append(run.logs[0], {"type": "assistant", "message": message})
    assert run.charge().output_tokens - before == 300


def test_claude_codes_own_reply_limit_counts(replayed):
    run = replayed("claude")
    run.logs[0].write_text(run.logs[0].read_text().replace("128000", "8000"))
    assert 8200 <= run.charge().output_tokens < 9000


@pytest.mark.parametrize("name", ["claude", "gemini"])
def test_a_final_event_that_has_lost_its_count_is_not_believed(name, replayed):
    run = replayed(name)
    before = run.charge()
    append(run.output, {"type": "result", "status": "error", "total_cost_usd": 0})
    assert run.charge() == before


def test_claude_code_that_works_on_after_a_result_has_not_ended(replayed):
    run = replayed("claude", "ok")
    assert not run.charge().estimated
    append(run.output, {"type": "assistant", "message": {"id": "new", "usage": {}}})
    assert run.charge().estimated


def assert_is_the_whole_team(usage):
    each = Pricing("gpt-6.3-astra").cost(Tokens(6000, 100, 5000))
    assert (usage.tokens, usage.usd, usage.estimated) == (11 * 6100, pytest.approx(11 * each), 0)


def test_codexs_sub_agents_count_once_though_their_logs_copy_their_parents(replayed):
    run = replayed("codex", "team-ok")
    for parent, child in zip(run.logs, run.logs[1:], strict=False):
        own, _, rest = child.read_text().partition("\n")
        child.write_text(f"{own}\n{parent.read_text()}{rest}")
    assert_is_the_whole_team(run.charge())


def test_codexs_other_sessions_do_not_count_and_the_next_days_logs_do(replayed):
    run = replayed("codex", "team-ok")
    thread, today = events_in(run.output.read_bytes())[0]["thread_id"], run.logs[0].parent
    (today / "rollout-other.jsonl").write_text(run.logs[0].read_text().replace(thread, "other"))
    (today / "rollout-begun.jsonl").touch()
    (tomorrow := today.with_name("32")).mkdir()
    run.logs[2].rename(tomorrow / run.logs[2].name)
    assert_is_the_whole_team(run.charge())


def test_a_sub_agent_that_codex_ends_in_mid_work_is_charged_one_more_request(replayed):
    run = replayed("codex", "team-ok")
    keep_lines(run.logs[2], lambda line: "task_complete" not in line)
    usage = run.charge()
    assert (usage.input_tokens, usage.usd) == pytest.approx(charge_after("codex", 11))
    assert usage.estimated


def test_a_revised_hold_keeps_its_reservation_and_its_start(tmp_path):
    journal = Journal(tmp_path)
    header = {"kind": "run", "format": FORMAT, "job": "", "identity": {}, "config": {}}
    journal.write(header | {"maximize": True})
    state = RunState(Budget(usd=10), 1, 0, journal)

    async def main():
        with await Scope(state).reserve(Quote(0, 0, 0, lambda *_: 10)) as hold:
            for usd in (3, 4):
                hold.revise(share(usd=usd))
                history = History.read(tmp_path)
                assert (state.ledger.spent.usd, history.usage) == (10, share(usd=usd))
                assert history.latest[None]["usage"]["known_usd"] == 10

    asyncio.run(main())
    state.close()
    assert state.ledger.spent == History.read(tmp_path).usage == share(usd=4)
