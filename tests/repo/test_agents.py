"""The built-in agent against a scripted server, and outside agents against stand-in programs."""

import json
import os
import time
from datetime import UTC, datetime

import pytest
from projects import ADD_ONE, improving, project, strategy
from scripted import prompt_of
from support import cli, git, in_turn, refusal, result, tree_of, write

from branchwise.repo.agents.lockout import reset_in


def edit(old, new, path="value.txt"):
    return f"{path}\n<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE"


def builtin(serve, *replies, idea="Raise it."):
    editor = in_turn(*replies)
    return serve(lambda body: editor(body) if "Make this change" in prompt_of(body) else idea)


def test_the_model_hears_which_block_failed_and_then_the_checks_error(serve):
    project()
    server = builtin(serve, edit("nine", 11), edit(10, 100), edit(100, 99))
    flags = [
        *server.flags,
        "--strategy",
        "linear_search",
        "--check",
        "echo too high; sh tests/test_value.sh",
    ]
    outcome = result(*improving(*flags, agent=None))
    assert "Block 1, for value.txt, whose SEARCH begins `nine`" in server.prompts[2]
    assert "too high" in server.prompts[3]
    assert (outcome["best"]["score"], outcome["usage"]["calls"]) == (99, 4)
    assert git("log", "--format=%s", outcome["best"]["branch"], "-1") == "Mend the experiment"


def test_it_picks_the_files_that_matter_from_a_large_repository(serve):
    filler = {f"pkg/module_{n}.py": f"def helper_{n}(): pass\n" * 200 for n in range(300)}
    large = "\n".join(f"line_{n} = {n}" for n in range(20_000)).replace(
        "line_15000", "shipping_rate"
    )
    project(**filler, **{"pkg/z_rates.py": large})
    server = builtin(
        serve,
        edit("shipping_rate = 15000", "shipping_rate = 1", "pkg/z_rates.py"),
        idea="Lower shipping_rate.",
    )
    metric = "grep -r ^shipping pkg | cut -d= -f2"
    assert (
        result(
            *improving(
                *server.flags,
                "--strategy",
                "linear_search",
                agent=None,
                metric=metric,
                direction="--minimize",
            )
        )["best"]["score"]
        == 1
    )
    assert "shipping_rate = 15000" in server.prompts[1]
    assert max(map(len, server.prompts)) < 60_000


def test_the_budget_covers_ideas_edits_and_debugging(serve):
    project()
    server = builtin(serve, "I cannot.")
    outcome = result(*improving(*server.flags, "--budget-calls", 7, agent=None, nodes=None), code=1)
    assert (outcome["stop_reason"], len(server.requests)) == ("budget_calls", 7)


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:/usr/bin:/bin")

    def install(name, script):
        record = (  # `cat` hangs on an open input
            f"printf '%s\\0' \"$@\" > {tmp_path}/arguments; cat"
        )
        write({tmp_path / "bin" / name: f"#!/bin/sh\n{record}\n{script}\n"})
        os.chmod(tmp_path / "bin" / name, 0o755)
        return lambda: " ".join((tmp_path / "arguments").read_text().split("\0"))

    return install


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "aider",
            [
                "--message-file",
                "--yes-always --no-auto-commits",
                "--no-analytics",
                "--no-check-update",
                "--file=value.txt",
            ],
        ),
        ("claude", ["-p Goal: Raise", "--output-format json --permission-mode acceptEdits"]),
        ("codex", ["exec --sandbox workspace-write", "Goal: Raise"]),
        ("gemini", ["--approval-mode auto_edit --skip-trust", "-p Goal: Raise"]),
    ],
)
def test_outside_agents_are_judged_by_their_diff(name, expected, stand_in):
    project()
    command = improving("--agent", name, "--agent-model", "big", agent=None)
    assert "is not on the PATH" in refusal(*command)
    arguments = stand_in(name, f"{ADD_ONE}; touch .aider.chat.history.md; exit 1")
    done = cli(*command, "--json")
    assert all(part in arguments() for part in (*expected, "--model big"))
    assert "cannot be bounded" in done.stderr
    assert json.loads(done.stdout)["usage"]["usd"] is None
    assert (
        git("diff", "--name-only", "main", json.loads(done.stdout)["best"]["branch"]) == "value.txt"
    )


def test_claude_codes_cost_is_counted(stand_in):
    project()
    report = {
        "total_cost_usd": 0.4,
        "usage": {"input_tokens": 5, "cache_read_input_tokens": 95, "output_tokens": 7},
    }
    arguments = stand_in("claude", f"{ADD_ONE}; echo '{json.dumps(report)}'")
    outcome = result(*improving("--agent", "claude", "--budget-usd", 0.8, agent=None, nodes=None))
    assert outcome["usage"] == {"calls": 2, "input_tokens": 200, "output_tokens": 14, "usd": 0.8}
    assert "--max-budget-usd 0.4000" in arguments()


@pytest.mark.parametrize(
    "words",
    [
        "litellm.AuthenticationError: 401",
        "Invalid API key · Please run /login",
        "You've hit your usage limit. Try again in 3 hours.",
        "Session limit reached",
    ],
)
def test_a_locked_out_agent_made_no_experiment(words, tmp_path):
    project()
    agent = f'if test -e {tmp_path}/mended; then {ADD_ONE}; else echo "{words}"; fi'
    outcome = result(*improving("--budget-time", "1h", agent=agent), code=3)
    assert (outcome["nodes"], outcome["usage"]["calls"]) == (0, 0)
    assert words.rstrip(".") in outcome["error"]
    (tmp_path / "mended").touch()
    assert result("resume")["best"]["id"] == 1


def test_a_stated_reset_is_waited_for(tmp_path):
    project()
    agent = (
        f"if mkdir {tmp_path}/once; then echo 'usage limit reached|{int(time.time()) + 3}'; else"
        f" {ADD_ONE}; fi"
    )
    assert result(*improving("--budget-time", "1h", agent=agent))["best"]["id"] == 1


@pytest.mark.parametrize(
    ("words", "seconds"),
    [
        ("Try again in 2 days 3 hours 1 minute.", 183_660),
        ("Please retry in 12.5s", 12.5),
        ("Your quota will reset after 1h2m3s.", 3723),
        ("limit reached · resets 3pm (Europe/Paris)", 7200),
        ("resets 11:30am (UTC)", 84_600),
        ("Quota exceeded", None),
    ],
)
def test_stated_resets(words, seconds):
    assert reset_in(words, datetime(2026, 1, 5, 12, tzinfo=UTC)) == seconds


@pytest.mark.parametrize("kind", ["linear_search", "llm_tree_search", "adaptive"])
def test_code_debug_tries(kind, tmp_path):
    project()
    agent = f"cat $BRANCHWISE_PROMPT_FILE >> {tmp_path}/prompts; echo broken$$ > value.txt"
    outcome = result(*improving(*strategy(kind, code_debug_tries=2), agent=agent), code=1)
    prompts = (tmp_path / "prompts").read_text()
    assert (
        prompts.count("Goal:"),
        prompts.count("gave no score"),
        tree_of(outcome)[1].data["tries"],
    ) == (3, 2, 3)


def test_doctor_checks_the_agents(stand_in, serve):
    stand_in("codex", "echo codex-cli 1.2")
    findings = cli("doctor", *serve("OK").flags).stdout
    assert "ok      codex    codex-cli 1.2" in findings
    assert "npm install -g @google/gemini-cli" in findings


def test_a_budget_that_an_agent_cannot_use_up_does_not_leave_it_unbounded():
    project()
    outcome = result(*improving("--budget-usd", 5, agent="true", nodes=None), code=1)
    assert (outcome["stop_reason"], outcome["nodes"]) == ("budget_nodes", 20)
