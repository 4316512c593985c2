"""Whole conversations of the built-in agent against each vendor's imitation, and their bills."""

import itertools
import re

import pytest
from scripted import DROP, STALL, prompt_of
from solve.patch.calc import solving, value
from support import cli, in_turn, result, started, until, write
from vendors import BREAK, NAMES, InStream, Turn

pytestmark = pytest.mark.slow
MODELS = [
    *NAMES.values(),
    "anthropic/claude-opus-5-6",
    "openai/gpt-6.2-sol",
    "openrouter/anthropic/claude-sonnet-5.5",
]
RAISE = ("write", {"path": "value.txt", "text": "11\n"})


def big_project(files=40):
    """Each file fills one `read`."""
    lines = "".join(f"TOTAL_{n} = {n} * 100 + 7\n" for n in range(400))
    value(**{f"part{n}.py": f"# Part {n}.\n{lines}" for n in range(files)})


def reading(turns, at_once=1):
    """A script that reads a file in each turn but its last two, in which it edits and ends."""

    def script(body):
        prompt = prompt_of(body)
        done = 1 + max(map(int, re.findall(r"# Part (\d+)\.", prompt)), default=-1)
        if "Call no tool" in prompt:
            return f"My notes: I have read up to # Part {done - 1}."
        if "Wrote value.txt" in prompt:
            return "I raised the value."
        reads = [("read", {"path": f"part{done + n}.py"}) for n in range(at_once)]
        return Turn("", reads if done < (turns - 2) * at_once else [RAISE], thinks=True)

    return script


def solve_with(model, *flags):
    return solving("--model", model, *flags, agent=None, leaves_marks=False)


@pytest.mark.parametrize("is_refused", [False, True], ids=["served", "a third refused"])
@pytest.mark.parametrize("model", MODELS)
def test_twenty_turns_are_cached_and_cost_what_the_vendor_bills(model, is_refused, vendor):
    script, errors = (
        reading(20),
        itertools.cycle([None, None, "rate limit", None, None, "overload"]),
    )

    def refusing(body):
        return InStream(kind) if is_refused and (kind := next(errors)) else script(body)

    server = vendor(model.partition("/")[0], refusing)
    big_project()
    solved = result(*solve_with(model, "--budget-usd", 2))
    usage = solved["usage"]
    print(
        f"\n{model}: {server.cached_share:.1%} cached, ${usage['usd']:.4f}, bill ${server.bill:.4f}"
    )
    assert (solved["status"], usage["calls"], server.stale) == ("solved", 20, 0)
    assert len(server.requests) == (29 if is_refused else 20)
    assert server.cached_share >= 0.85
    assert usage["cached_tokens"] / usage["input_tokens"] == pytest.approx(server.cached_share)
    assert usage["usd"] == pytest.approx(server.bill)


@pytest.mark.parametrize("model", [MODELS[0], MODELS[-1]])
def test_many_calls_at_once_do_not_outrun_anthropics_lookback(model, vendor):
    server = vendor(model.partition("/")[0], reading(5, at_once=15))
    value(**{f"part{n}.py": f"# Part {n}.\n" + "x = 1\n" * 60 for n in range(45)})
    result(*solve_with(model))
    usages = [usage for _, usage in server.billed]
    assert [usage.cached for usage in usages[2:]] == [usage.read for usage in usages[1:-1]]


@pytest.mark.parametrize("model", [*NAMES.values(), MODELS[-1]])
def test_a_summary_keeps_the_cached_opening_and_voids_no_signature(model, vendor):
    server = vendor(model.partition("/")[0], reading(24))
    big_project()
    write({"AGENTS.md": "Keep the totals exact.\n" * 600})
    solved = result(*solve_with(model, "--context", 50_000))
    summaries = [n for n, prompt in enumerate(server.prompts) if "Call no tool" in prompt]
    usages = [usage for _, usage in server.billed]
    assert (solved["status"], server.stale) == ("solved", 0)
    assert len(server.requests) == 24 + len(summaries) > 25
    assert max(usage.read for usage in usages) < 50_000 * 2 / 3
    for number in summaries:
        assert usages[number].cached > usages[number - 1].read - 128
        assert usages[number + 1].cached > usages[0].read - 128
        assert "My notes" in server.prompts[number + 1]
    assert solved["usage"]["usd"] == pytest.approx(server.bill)


def test_a_kill_after_a_summary_repeats_no_call_whatever_the_new_limits(vendor):
    script, stalls = reading(14), [STALL]

    def stalling(body):
        is_late = "# Part 10." in prompt_of(body) and "My notes" in prompt_of(body)
        return stalls.pop() if is_late and stalls else script(body)

    server = vendor("anthropic", stalling)
    big_project()
    with started(*solve_with(MODELS[0], "--context", 40_000)) as process:
        until(lambda: not stalls)
        process.kill()
    before = len(server.requests)
    assert result("resume", "--context", 400_000)["status"] == "solved"
    assert (
        server.requests[before]["sent"]["messages"]
        == server.requests[before - 1]["sent"]["messages"]
    )
    assert (len(set(server.prompts)), server.stale) == (len(server.prompts) - 1, 0)


def test_thinking_that_a_reworded_prompt_voids_is_dropped_once_and_quietly(vendor):
    server = vendor("anthropic", reading(8))
    big_project()
    write({"../prompts/files.j2": "The goal: {{ goal }}"})
    cli(*solve_with(MODELS[0], "--prompts", "../prompts", "--budget-calls", 3), code=1)
    write({"../prompts/files.j2": "Our goal: {{ goal }}"})
    said = cli("resume", "--budget-calls", 20).stderr
    assert "pydantic" not in said.lower()
    assert server.stale == 1


def test_gemini_s_malformed_call_is_a_reply_with_its_own_usage(vendor):
    malformed = Turn(finish="MALFORMED_FUNCTION_CALL")
    server = vendor("gemini", in_turn(malformed, Turn("", [RAISE]), malformed, "Raised."))
    value()
    solved = result(*solve_with(NAMES["gemini"]))
    assert (solved["status"], solved["usage"]["usd"]) == ("solved", pytest.approx(server.bill))
    assert "MALFORMED_FUNCTION_CALL" in server.prompts[1]


def test_deepseek_gets_its_empty_reasoning_back(vendor):
    server = vendor("openrouter", reading(5))
    big_project()
    assert result(*solve_with("deepseek-v4-pro", "--base-url", server.url))["usage"]["calls"] == 5
    replies = (body["sent"]["messages"][1] for body in server.requests[1:])
    assert [reply["reasoning_content"] for reply in replies] == ["", " ", " ", " ", " "]


def test_gpt_6_gets_its_tools_over_chat_completions_and_the_user_is_told_the_price(vendor):
    server = vendor("openrouter", reading(4))
    big_project()
    said = cli(*solve_with("gpt-6.2-sol", "--base-url", server.url)).stderr
    efforts = [body["sent"].get("reasoning_effort") for body in server.requests]
    assert efforts == [None, *["none"] * 4]
    assert said.count("only with its reasoning off") == 1


def test_a_small_budget_is_said_to_be_so_before_the_first_call(vendor):
    server = vendor("anthropic", lambda body: STALL)
    big_project()
    with started(*solve_with("anthropic/claude-opus-5-6", "--budget-usd", 0.1)) as process:
        until(lambda: server.requests)
        process.kill()
        said = process.stderr.read()
    likely = re.search(
        r"\$0.1000 may be too small: one attempt is likely to take about \$([\d.]+\d)", said
    )
    assert 0.15 < float(likely[1]) < 0.6


def test_a_budget_that_pays_for_no_call_gives_the_cost_of_an_attempt(vendor):
    server = vendor("anthropic", reading(6))
    big_project()
    said = cli(*solve_with("anthropic/claude-opus-5-6", "--budget-usd", 0.01), code=1).stderr
    assert server.requests == []
    assert re.search(r"too small for one call.*One attempt is likely to take", said, re.S)
    assert (
        result("resume", *re.search(r"(--budget-usd) ([\d.]+)", said).groups())["status"]
        == "solved"
    )


def test_a_run_that_a_reservation_ends_says_so(vendor):
    vendor("anthropic", reading(30))
    big_project()
    said = cli(*solve_with("anthropic/claude-opus-5-6", "--budget-usd", 0.3), code=1).stderr
    assert re.search(r"must reserve its worst case, \$0\.\d+, and only \$0\.\d+ is left", said)


@pytest.mark.parametrize(
    ("fault", "budget", "cause"),
    [
        (BREAK, ("--budget-usd", 2), r"Retries took \$.*, for \d failed calls: "),
        (DROP, ("--budget-calls", 2), "Retries took 2 calls, for 2 failed calls: "),
        (InStream(), ("--budget-time", 15), r"Retries took .* s, for .*: HTTP 429: Rate limit"),
    ],
    ids=["dollars", "calls", "time"],
)
def test_a_run_that_retries_end_says_so(fault, budget, cause, vendor):
    vendor("openai", lambda body: fault)
    big_project()
    assert re.search(cause, cli(*solve_with("gpt-5.5", *budget), code=1).stderr)


def test_workers_finish_one_attempt_when_the_budget_has_room_for_only_one(vendor):
    vendor("anthropic", reading(8))
    big_project()
    flags = "--budget-usd", 0.45, "--workers", 4, "--budget-nodes", 4
    assert result(*solve_with("anthropic/claude-opus-5-6", *flags))["status"] == "solved"
