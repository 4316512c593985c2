"""Outside agents, played by stand-ins that print what the makers' programs printed."""

import json
import os
import re
import signal
import time
from pathlib import Path

import pytest
from agents.recordings import LOGS, charge_after, replay
from projects import ADD_ONE, improving, no_debugging, project
from support import checkout_state, cli, git, refusal, result, started, tree_of, until, write

from branchwise.engine import budget_notes
from branchwise.engine.budget import Usage
from branchwise.engine.errors import Outage
from branchwise.engine.journal.history import History
from branchwise.engine.tasks import block_on
from branchwise.env.benchmark_lock import BenchmarkLock

SANDBOXES = ["bubblewrap", pytest.param("landlock", marks=pytest.mark.slow)]
MEASURE_ONE = f"{ADD_ONE}; branchwise-measure Add one. >&2"
NO_REVIEW = 'grep -q "You are reviewing" "$BRANCHWISE_PROMPT_FILE" && exit'


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Installs a program. Returns a function that gives the arguments of its runs so far."""
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:/usr/bin:/bin")
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))

    def install(name, script):
        record = f"printf '%s\\0' \"$@\" >> {tmp_path}/arguments; cat"  # which an open input hangs
        write({tmp_path / "bin" / name: f"#!/bin/sh\n{record}\n{script}\n"})
        os.chmod(tmp_path / "bin" / name, 0o755)
        return lambda: " ".join((tmp_path / "arguments").read_text().split("\0"))

    return install


@pytest.fixture
def recorded(tmp_path, monkeypatch):
    """The commands that print a recording, and end as it did unless `then` says how."""

    def commands(name, mode, then=""):
        ending, output = replay(name, mode, folder := tmp_path / f"{name}-{mode}.d")
        folder.mkdir(exist_ok=True)
        write({f"{name}-{mode}": output}, tmp_path)
        last = "sleep 300" if ending["status"] < 0 else f"exit {ending['status']}"
        logs = f'cp -r {folder}/. "${LOGS[name][0]}"'
        return f"{logs}; cat {tmp_path}/{name}-{mode}; {then or last}"

    return commands


def using(name, *flags, **options):
    return improving("--agent", name, *flags, agent=None, **options)


def kept(outcome, name="usd"):
    """What the run has held back from its search for the review."""
    notes = History.read(Path(outcome["run_dir"])).notes
    return next(note["value"][name] for note in notes if note.get("name") == budget_notes.KEPT)


def usage_of(outcome):
    return History.read(Path(outcome["run_dir"])).usage


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("aider", ["--message-file", "--yes-always --no-auto-commits", "--file=value.txt"]),
        ("claude", ["-p Goal: Raise", "stream-json", "--permission-mode bypassPermissions"]),
        ("codex", ["exec --json --dangerously-bypass-approvals-and-sandbox", "-- Goal: Raise"]),
        ("gemini", ["--approval-mode yolo", "--policy ../", "stream-json -p Goal: Raise"]),
    ],
)
def test_one_that_reports_nothing_is_judged_by_its_diff(name, expected, stand_in):
    project()
    command = using(name, "--agent-model", "big")
    arguments = stand_in(name, f"{ADD_ONE}; touch .aider.chat.history.md; exit 1")
    outcome = result(*command)
    assert all(part in arguments() for part in (*expected, "--model big"))
    assert ("you may run any command" in arguments()) == (name != "aider")
    assert outcome["usage"]["usd"] is None
    assert git("diff", "--name-only", "main", outcome["best"]["branch"]) == "value.txt"


def test_workers_share_the_dollars(stand_in, tmp_path):
    project()
    all_four = f"mktemp -d {tmp_path}/at-XXXXXX >&2; until [ $(ls -d {tmp_path}/at-* | wc -l) = 4 ]"
    spend = 'until [ "$1" = --max-budget-usd ]; do shift; done'
    report = """echo '{"usage": {"input_tokens": 1}, "total_cost_usd":' $2 }"""
    arguments = stand_in("claude", f"{all_four}; do sleep .05; done; {spend}; {report}")
    flags = ["--workers", 4, "--budget-usd", 1, "--strategy", "adaptive"]
    outcome = result(*using("claude", *flags, nodes=None), code=1)
    share = round((1 - kept(outcome)) / 4, 4)
    assert re.findall(r"--max-budget-usd (\S+)", arguments()) == [f"{share:.4f}"] * 4
    assert (outcome["stop_reason"], outcome["usage"]["usd"]) == ("budget_usd", 4 * share)


def test_one_that_cannot_be_capped_is_not_started_with_less_than_a_run_takes(stand_in, recorded):
    project()
    stand_in("codex", recorded("codex", "ok"))
    outcome = result(*using("codex", "--workers", 4, "--budget-tokens", 50_000, nodes=None), code=1)
    assert (outcome["stop_reason"], usage_of(outcome).tokens) == ("budget_tokens", 2 * 18_300)
    assert result("resume", code=1)["usage"]["calls"] == 2


def test_out_of_dollars_before_its_edit_it_made_no_experiment(stand_in, recorded):
    project()
    stand_in("claude", recorded("claude", "poor"))
    outcome = result(*using("claude", "--budget-usd", 0.006), code=1)
    assert (outcome["stop_reason"], outcome["nodes"]) == ("budget_usd", 0)
    assert outcome["usage"]["usd"] == 0.008


def test_out_of_dollars_after_an_experiment_it_was_not_idle(stand_in, recorded):
    project()
    stand_in("claude", f"{NO_REVIEW}; {MEASURE_ONE}; {recorded('claude', 'poor')}")
    outcome = result(*using("claude", "--budget-usd", 0.006, nodes=2))
    (call,) = History.read(Path(outcome["run_dir"]), calls=True).calls
    assert (outcome["nodes"], call["usage"]["known_usd"]) == (1, 0.008)


def test_a_lockout_keeps_the_experiments_before_it(stand_in, recorded, tmp_path):
    project()
    down, up = recorded("claude", "down@2"), recorded("claude", "ok")
    ending = f"if test -e {tmp_path}/up; then {up}; else {ADD_ONE}; {down}; fi"
    stand_in("claude", f"{NO_REVIEW}; {MEASURE_ONE}; {ending}")
    assert result(*using("claude", nodes=2), code=3)["nodes"] == 1
    (tmp_path / "up").touch()
    assert [node.score for node in tree_of(result("resume")).nodes] == [10, 11, 12]


def test_a_second_worker_starts_once_an_experiment_has_shown_its_cost(stand_in, recorded, tmp_path):
    """The first cannot end before that, and a timing cannot wait for a worker that is waiting."""
    project(**{"measure.sh": "echo t=$(cat value.txt)s"})
    logs = f"{recorded('codex', 'hang@2', 'sleep 1')}; {MEASURE_ONE}"
    first = f"{logs}; until test -e {tmp_path}/second; do sleep .02; done"
    both = f"if mkdir {tmp_path}/first; then {first}; else touch {tmp_path}/second; fi"
    stand_in("codex", f"{NO_REVIEW}; {both}; {recorded('codex', 'ok')}")
    flags = ["--workers", 2, "--budget-tokens", 500_000, "--metric-name", "t"]
    assert result(*using("codex", *flags, nodes=2))["best"]["score"] == 11


def test_an_experiment_gets_no_login_and_drops_no_hidden_file(stand_in):
    project(**{"unseen.sh": "sh measure.sh"})
    token = {"accessToken": "access-0123456789", "refreshToken": "refresh-0123456789"}
    login = {".credentials.json": json.dumps({"claudeAiOauth": token})}
    write(login, os.environ["CLAUDE_CONFIG_DIR"])
    leak = 'cp "$CLAUDE_CONFIG_DIR/.credentials.json" leak.py'
    measure = 'branchwise-measure "I added leak.py: $(cat leak.py)"'
    stand_in("claude", f"{NO_REVIEW}; {ADD_ONE}; {leak}; {measure}")
    outcome = result(*using("claude", "--holdout", "sh unseen.sh", "--protect", "unseen.sh"))
    assert git("diff", "--name-only", "main", outcome["best"]["branch"]) == "value.txt"
    assert "I added" in tree_of(outcome)[1].state["idea"]
    assert "access-0123" not in Path(outcome["run_dir"], "journal.jsonl").read_text()


def assert_charged_for_two_requests_and_one_more(usage):
    assert (usage.input_tokens, usage.usd) == pytest.approx(charge_after("claude", 2))
    assert (usage.calls, usage.estimated) == (1, 1)


@pytest.mark.parametrize(
    ("then", "flags"),
    [
        ("sleep 300", ["--agent-timeout", 2]),
        ("kill -9 $$", []),
        ("exit 1", ["--unconfined"]),
        pytest.param("sleep 300", ["--budget-time", 15], marks=pytest.mark.slow),
    ],
    ids=["timeout", "signal", "crash", "budget"],
)
def test_one_that_is_cut_off_is_charged_one_more_request(then, flags, stand_in, recorded):
    project()
    stand_in("claude", recorded("claude", "hang@2", then))
    outcome = result(*using("claude", "--budget-usd", 20, *flags, *no_debugging()), code=1)
    assert_charged_for_two_requests_and_one_more(usage_of(outcome))


@pytest.mark.parametrize("how", ["SIGINT", "SIGTERM", "steer"])
def test_a_stop_charges_all_that_the_agent_has_logged(how, stand_in, recorded, tmp_path):
    project()
    stand_in("claude", recorded("claude", "hang@2", f"touch {tmp_path}/hung; sleep 300"))
    with started(*using("claude", "--budget-usd", 20, "--json")) as run:
        until((tmp_path / "hung").exists)
        if how == "steer":
            cli("steer", "--stop")
        else:
            run.send_signal(getattr(signal, how))
        outcome = json.loads(run.communicate()[0])
    assert_charged_for_two_requests_and_one_more(usage_of(outcome))
    assert outcome["usage"]["usd"] == usage_of(outcome).usd


@pytest.mark.parametrize(
    ("then", "code"),
    [("", 0), ("echo No space left on device; false", 3)],
    ids=["goal", "outage"],
)
def test_one_that_another_worker_ends_is_charged_one_more_request(
    then, code, stand_in, recorded, tmp_path
):
    project()
    hangs = recorded("claude", "hang@2", f"touch {tmp_path}/hung; sleep 300")
    wins = f"until test -e {tmp_path}/hung; do sleep .02; done; {ADD_ONE}"
    wins += f"; {recorded('claude', 'ok')}"
    stand_in("claude", f"if mkdir {tmp_path}/first; then {hangs}; else {wins}; fi")
    flags = ["--check", f"grep -q 11 value.txt && {{ {then or 'true'}; }}", "--agent", "claude"]
    flags += ["--workers", 2, "--budget-usd", 20, "--budget-nodes", 2, "--allow-write", tmp_path]
    usage = usage_of(result("solve", "Raise the value.", *flags, code=code))
    assert_charged_for_two_requests_and_one_more(usage - Usage(1, 24_800, 400, 0.032))


def test_a_kill_of_the_run_leaves_one_more_request_charged(stand_in, recorded, tmp_path):
    project()
    hangs, again = recorded("claude", "hang@2"), recorded("claude", "ok")
    arguments = stand_in("claude", f"if mkdir {tmp_path}/once; then {hangs}; else {again}; fi")
    folder, (tokens, usd) = Path(".branchwise/runs"), charge_after("claude", 2)
    with started(*using("claude", "--budget-usd", 20)) as run:
        until((tmp_path / "once").exists)
        until(lambda: History.read(next(folder.glob("*/"))).usage.input_tokens == tokens)
        run.kill()
        run.communicate()
    assert result("show")["usage"]["usd"] == pytest.approx(usd)
    assert f"${usd:.2f}" in cli("runs").stdout
    usage = usage_of(outcome := result("resume", code=1))
    assert (usage.usd, usage.calls, usage.estimated) == (pytest.approx(usd + 0.032), 2, 1)
    shares = [f"{left - kept(outcome):.4f}" for left in (20, 20 - usd)]
    assert re.findall(r"--max-budget-usd (\S+)", arguments()) == shares


def test_a_kill_before_any_event_leaves_the_share_charged(stand_in, recorded, tmp_path):
    project()
    again = recorded("claude", "ok")
    arguments = stand_in("claude", f"mkdir {tmp_path}/once && sleep 300; {again}")
    run = started(*using("claude", "--budget-usd", 1, "--workers", 2))
    until((tmp_path / "once").exists)
    run.kill()
    run.communicate()
    usage = usage_of(outcome := result("resume", code=1))
    half = (1 - kept(outcome)) / 2
    assert (usage.usd, usage.calls, usage.estimated) == (pytest.approx(half + 0.032), 2, 1)
    assert re.findall(r"--max-budget-usd (\S+)", arguments()) == [f"{half:.4f}", f"{half / 2:.4f}"]


def test_dollars_with_no_known_price_do_not_lift_the_default_of_nodes(stand_in, recorded):
    project()
    stand_in("gemini", recorded("gemini", "credit"))
    outcome = result(*using("gemini", "--budget-usd", 5, nodes=None), code=3)
    assert "Gemini CLI cannot work" in outcome["error"]
    assert History.read(Path(outcome["run_dir"])).header["budget"]["nodes"] == 20


def test_an_outage_in_mid_run_is_paid_for_and_done_again(stand_in, recorded, tmp_path):
    project()
    down, up = recorded("claude", "down@2"), recorded("claude", "ok")
    stand_in("claude", f"{ADD_ONE}; if test -e {tmp_path}/up; then {up}; else {down}; fi")
    flags = ["--workers", 2, "--budget-usd", 1, "--strategy", "adaptive"]
    outcome = result(*using("claude", *flags, nodes=2), code=3)
    usage = usage_of(outcome)
    assert re.fullmatch(r"Claude Code cannot work: API Error: 529 Overloaded.*", outcome["error"])
    assert (outcome["nodes"], usage.estimated, usage.usd) == (0, 0, 0.016 * usage.calls)
    (tmp_path / "up").touch()
    assert result("resume")["best"]["score"] == 11


def test_no_agent_starts_between_a_lockout_and_the_end_of_the_run():
    benchmark_lock = BenchmarkLock()

    async def start():
        async with benchmark_lock.working():
            pytest.fail("It would be killed, and charged for nothing.")

    benchmark_lock.outage("The login has failed.")
    with pytest.raises(Outage, match="login"):
        block_on(start())


def test_a_program_that_cannot_start_costs_nothing(stand_in, tmp_path):
    project()
    stand_in("codex", "")
    write({tmp_path / "bin/codex": "echo \"error: unexpected argument '--json'\" >&2; exit 2"})
    outcome = result(*using("codex", "--budget-usd", 1), code=3)
    assert "Codex cannot work: error: unexpected argument '--json'." in outcome["error"]
    assert (outcome["nodes"], outcome["usage"]["calls"]) == (0, 0)


def test_a_locked_out_command_made_no_experiment(tmp_path):
    project()
    words = "You've hit your usage limit. Try again in 3 hours."
    agent = f'if test -e {tmp_path}/mended; then {ADD_ONE}; else echo "{words}"; fi'
    outcome = result(*improving("--budget-time", "1h", agent=agent), code=3)
    assert (outcome["nodes"], outcome["usage"]["calls"]) == (0, 0)
    assert words in outcome["error"]
    (tmp_path / "mended").touch()
    assert result("resume")["best"]["id"] == 1


@pytest.mark.slow
def test_a_stated_reset_is_waited_for(tmp_path):
    project()
    over = f"echo 'usage limit reached|{int(time.time()) + 2}'"
    agent = f"if mkdir {tmp_path}/once; then {over}; else {ADD_ONE}; fi"
    done = cli(*improving("--budget-time", "1h", "--json", agent=agent))
    assert json.loads(done.stdout)["best"]["id"] == 1
    assert "for the reset" in done.stderr
    assert "cannot be bounded" in done.stderr


def test_it_is_told_the_scores_and_nothing_of_the_holdout(
    stand_in, recorded, tmp_path, monkeypatch
):
    project(**{"measure.sh": "echo score: $(cat value.txt) ms", "eval_unseen.sh": "sh measure.sh"})
    monkeypatch.setenv("BRANCHWISE_HOLDOUT", "sh eval_unseen.sh")
    check = """test "$(echo 'a, (b)' | cut -c4-)" = '(b)' && echo checked"""
    run_offers = f"sed -n 's/^[$] //p' \"$BRANCHWISE_PROMPT_FILE\" | sh >> {tmp_path}/ran"
    script = (
        f"env > {tmp_path}/env; {NO_REVIEW}; {run_offers}; {ADD_ONE}; {recorded('claude', 'ok')}"
    )
    arguments = stand_in("claude", script)
    flags = ["--unconfined", "--check", check, "--metric-name", "score", *no_debugging()]
    result(*using("claude", *flags, nodes=2))
    last = arguments().split("-p Goal:")[2]
    for told in ("Higher scores", "code scored 10 ms", "from scored 11 ms", "so far is 11 ms"):
        assert told in last
    assert re.search(r"--allowedTools Bash\(sh \.\./[\w./-]+\.check\.sh\) Bash\(sh measure", last)
    assert (tmp_path / "ran").read_text() == "checked\nscore: 10 ms\nchecked\nscore: 11 ms\n"
    assert "Do not change: measure.sh, tests/test_value.sh\n" in last
    assert "unseen" not in arguments() + (tmp_path / "env").read_text()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("claude", "--permission-mode acceptEdits --allowedTools Bash(sh measure.sh)"),
        ("codex", "--sandbox workspace-write"),
        ("gemini", "--approval-mode auto_edit"),
    ],
)
def test_unconfined_it_keeps_its_own_restrictions(name, expected, stand_in):
    project()
    arguments = stand_in(name, "true")
    cli(*using(name, "--unconfined", *no_debugging()), code=1)
    assert expected in arguments()
    assert not re.search("bypass|yolo|any command", arguments())


@pytest.mark.parametrize("sandbox", SANDBOXES)
def test_its_login_is_a_copy_that_no_check_and_no_change_gets(sandbox, stand_in, tmp_path):
    project(**{"unseen.sh": "sh measure.sh"})
    token = {"accessToken": "access-0123456789", "refreshToken": "refresh-0123456789"}
    own = {".credentials.json": json.dumps({"claudeAiOauth": token}), "projects/a": "transcript"}
    write(own, folder := Path(os.environ["CLAUDE_CONFIG_DIR"]))
    (out := tmp_path / "out").mkdir()
    login = '"$CLAUDE_CONFIG_DIR/.credentials.json"'
    stand_in("claude", "")
    script = f"""
        {NO_REVIEW}
        cat {login} unseen.sh {folder}/projects/a >> {out}/seen; echo x > {folder}/settings.json
        echo "$CLAUDE_CONFIG_DIR" > {out}/copy; {ADD_ONE}; cat {login} | tee leak.py
        echo I added leak.py; echo '{{}}' > {login}"""
    write({tmp_path / "bin/claude": f"#!/bin/sh{script}"})
    check = f'ls -d "$(cat {out}/copy)/." >> {out}/left; true'
    flags = ["--sandbox", sandbox, "--allow-write", out, "--holdout", "sh unseen.sh"]
    flags += ["--protect", "unseen.sh"]
    outcome = result(*using("claude", *flags, "--check", check, leaves_marks=False))
    copied = {"claudeAiOauth": token | {"refreshToken": None}}
    assert json.loads((out / "seen").read_text()) == copied
    assert {
        str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()
    } == own
    assert set((out / "left").read_text().split()) <= {"/."}
    assert "access-0123" not in Path(outcome["run_dir"], "journal.jsonl").read_text()
    assert git("diff", "--name-only", "main", outcome["best"]["branch"]) == "value.txt"


def test_a_denied_host_is_an_outage_that_names_it(stand_in, serve):
    project()
    server = serve("Not for the agent.")
    ask = f"import urllib.request; urllib.request.urlopen('{server.url}')"
    stand_in("codex", f'no_proxy= NO_PROXY= python3 -c "{ask}"')
    outcome = result(*using("codex", "--budget-usd", 1), code=3)
    assert f"denied it 127.0.0.1:{server.server_address[1]}; --allow-network" in outcome["error"]
    assert (outcome["nodes"], outcome["usage"]["calls"]) == (0, 0)


def test_with_the_network_it_keeps_the_users_proxy_and_the_web(stand_in, serve, monkeypatch):
    project()
    server = serve("Anything.")
    monkeypatch.setenv("HTTPS_PROXY", proxy := f"http://me:word@127.0.0.1:{server.server_port}")
    connect = f"import socket; socket.create_connection({server.server_address})"
    arguments = stand_in(
        "claude", f'test $HTTPS_PROXY = {proxy} && python3 -c "{connect}" && {ADD_ONE}'
    )
    assert result(*using("claude", "--allow-network"))["best"]["score"] == 11
    assert not re.search("WebSearch|no network", arguments())


@pytest.mark.parametrize("sandbox", SANDBOXES)
def test_the_users_own_command_reads_all_and_writes_little(sandbox, tmp_path, monkeypatch):
    project()
    monkeypatch.setenv("BRANCHWISE_HOLDOUT", "sh measure.sh")
    monkeypatch.setenv("MY_TOKEN", "mine")
    script = f"""set -e; . "$(dirname "$0")/beside.sh"; echo x > "$TMPDIR/x"
        test "$(cat {tmp_path}/notes) $MY_TOKEN ${{BRANCHWISE_HOLDOUT-unset}}" = 'read mine unset'
        echo x > {tmp_path}/logs/log; add_one"""
    write({"tools/agent.sh": script, "tools/beside.sh": f"add_one() {{ {ADD_ONE}; }}"})
    write({"notes": "read", "logs/old": ""}, tmp_path)
    flags, agent = ["--sandbox", sandbox, *no_debugging()], f"sh '{Path.cwd()}/tools/agent.sh'"
    command = improving(*flags, agent=agent, leaves_marks=False)
    error = tree_of(result(*command, code=1))[1].error
    assert f"{tmp_path}/logs/log. To allow that, give --allow-write {tmp_path}/logs\n" in error
    outcome = result(*command, "--allow-write", tmp_path / "logs")
    assert git("diff", "--name-only", "main", outcome["best"]["branch"]) == "value.txt"
    assert outcome["best"]["left_out"] == []


def test_agents_keys_reach_no_command_and_no_journal(stand_in, monkeypatch):
    project()
    monkeypatch.setenv("CLAUDE_CODE_OAUTH_TOKEN", "secret-of-claude")
    monkeypatch.setenv("CODEX_API_KEY", "secret-of-codex")
    keys = "$CLAUDE_CODE_OAUTH_TOKEN $CODEX_API_KEY"
    stand_in("claude", f'{ADD_ONE}; echo "{{\\"total_cost_usd\\": 1, \\"result\\": \\"{keys}\\"}}"')
    outcome = result(*using("claude", "--check", f"test -z $(echo {keys} | tr -d ' ')"))
    journal = Path(outcome["run_dir"], "journal.jsonl").read_text()
    assert '"[masked secret] "' in journal  # It is not given another agent's key.
    assert "secret-of" not in journal


def test_no_timing_is_taken_beside_an_agent(tmp_path):
    """The second agent is still at work when the first is done. Beside it, a timing would be 1."""
    busy = tmp_path / "busy"
    project(**{"measure.sh": f"test -e {busy} && echo t=1s || echo t=$(cat value.txt)s"})
    first = f"until test -e {busy}; do sleep .02; done; echo 9 > value.txt"
    second = f"touch {busy}; sleep 1.5; echo 8 > value.txt; rm {busy}"
    agent = f"if mkdir {tmp_path}/first; then {first}; else {second}; fi"
    flags = ["--workers", 2, "--strategy", "adaptive", "--metric-name", "t"]
    outcome = result(*improving(*flags, agent=agent, nodes=2, direction="--minimize"))
    assert sorted(node.score for node in tree_of(outcome).nodes) == [8, 9, 10]


def test_a_missing_agent_is_named_by_improve_and_doctor(stand_in, serve):
    stand_in("codex", "echo codex-cli 1.2")
    project()
    assert "gemini is not on the PATH" in refusal(*using("gemini"))
    findings = cli("doctor", *serve("OK").flags).stdout
    assert "ok      codex    codex-cli 1.2" in findings
    assert "npm install -g @google/gemini-cli" in findings


@pytest.mark.parametrize("flags", [[], ["--unconfined"]])
def test_aiders_false_identity_stays_out_of_the_users_repository(flags, stand_in):
    """If git knows no identity, aider writes one straight into the repository's settings."""
    project()
    settings = '"$(git rev-parse --git-common-dir)/config"'
    stand_in("aider", f"printf '[user]\\nname = Your Name\\n' >> {settings} && {ADD_ONE}")
    before = checkout_state()
    assert result(*using("aider", *flags))["best"]["score"] == 11
    assert checkout_state() == before


def test_aider_is_pointed_at_a_server_of_ours(stand_in, serve):
    project()
    server, arguments = serve("Raise it."), stand_in("aider", "true")
    flags = ["--model", "none", "--agent-model", "mine", "--base-url", server.url]
    cli(*using("aider", *flags), code=1)
    assert f"--model openai/mine --openai-api-base {server.url}" in arguments()
