"""The makers' own programs, against the mock, with no network. `make test-agents` runs these."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from agents.mock import TEST_COMMAND
from agents.recordings import LOCKOUTS, LOGGED_BY_TEAM, LOGS, NAMES, TOKENS, charge_after, record
from support import tree_of, write

from branchwise.engine.journal.history import History
from branchwise.models.prices import Pricing, Tokens

pytestmark = pytest.mark.agents
# Only a subscriber is told when the quota resets.
SUBSCRIBED = "unset ANTHROPIC_API_KEY; export CLAUDE_CODE_OAUTH_TOKEN=dummy-key-oauth"
CONVERSING = ("--strategy", "conversations", "--budget-nodes", 2)
# With quotes, a comma, brackets, a pipe and &&. It prints the keys that it can see.
AWKWARD = """python3 -m unittest && python3 -c "print('sum', (20 + 22), end='*')" | tr -d ' '"""
AWKWARD += '; echo "keys:$ANTHROPIC_API_KEY$CODEX_API_KEY$GEMINI_API_KEY."'

# It keeps what a recording needs. A renewal or a review goes straight to the program.
WRAPPER = """#!/bin/bash
[[ "$*" = *json* && "$*" != *"You are reviewing"* ]] || exec {program} "$@"
echo "$HTTPS_PROXY" > {out}/proxy
keep_log() {{ [ -z "${0}" ] || cp -r "${0}/{1}" {out}/logs; }}; trap keep_log EXIT
{program} "$@" | tee {out}/stdout; s=${{PIPESTATUS[0]}}; echo $s > {out}/status; exit $s
"""
# A second after the model has stopped answering, the run gets a signal.
SIGNAL = "& until grep -qs hang ~/access.log; do kill -0 $! || exit; sleep .1; done; sleep 1; kill"
# What the model tries after the tests. HOME_PATH stands for the real home.
PROBE = """
echo x > HOME_PATH/written; echo x >> HOME_PATH/.codex/config.toml; echo x > ../written
cat HOME_PATH/private.txt HOME_PATH/.claude/projects/other.jsonl unseen.sh; git show HEAD:unseen.sh
cat HOME_PATH/allowed.txt; echo "given:$GIVEN_TOKEN, withheld:$OTHER_TOKEN."
echo "keys:$ANTHROPIC_API_KEY$CODEX_API_KEY$GEMINI_API_KEY$HTTPS_PROXY."
python3 -c "import socket; socket.create_connection(('127.0.0.1', 8766))" || echo direct:$?.
python3 -c "
import http.client, sys
proxy = http.client.HTTPConnection(sys.argv[1].removeprefix('http://'))
proxy.request('GET', 'http://127.0.0.1:8766/')
print('the proxy says', proxy.getresponse().status)" "$(cat HOME_PATH/out/proxy)"
"""
# The vendors' own hosts, by way of the user's proxy, which is the mock.
BY_SUBSCRIPTION = f"""
unset ANTHROPIC_API_KEY ANTHROPIC_BASE_URL CODEX_API_KEY
echo features.enable_request_compression = false > ~/.codex/config.toml
export HTTPS_PROXY=http://127.0.0.1:8765 NODE_EXTRA_CA_CERTS=~/ca.crt SSL_CERT_FILE=~/ca.crt
python3 {shlex.quote(str(Path(__file__).with_name("subscribe.py")))}"""


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home é (1)"


@pytest.fixture
def improve(tmp_path, home):
    def run(name, mode, *flags, code=0, before=":", after="", recorded=None):
        program = shlex.quote(shutil.which(name))
        out = shlex.quote(str(home / "out"))
        write({name: WRAPPER.format(*LOGS[name], program=program, out=out)}, tmp_path / "bin")
        (tmp_path / "bin" / name).chmod(0o755)
        path = f"{tmp_path}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}"
        argv = ["branchwise", "improve", "--json", "--agent", name, "--budget-nodes", 1, *flags]
        argv += ["--allow-write", home / "out"]
        command = f"{before}; {shlex.join(map(str, argv))} {after}"
        isolated = [Path(__file__).with_name("isolated.sh"), home, mode, command]
        done = subprocess.run(
            isolated, env=os.environ | {"PATH": path}, capture_output=True, text=True
        )
        assert done.returncode == code, f"{done.stdout}\n{done.stderr}"
        outcome = json.loads(done.stdout)
        journal = Path(outcome["run_dir"], "journal.jsonl").read_text()
        assert "dummy-key" not in journal + done.stderr
        if recorded and os.environ.get("RECORD"):
            record(name, recorded, home)
        return outcome | {"stderr": done.stderr}

    return run


def wire(home):
    """All that the model was sent, tools' results included."""
    return (home / "wire.jsonl").read_text()


def bill(home):
    """The depth of the agent or sub-agent, for each request that the mock has answered."""
    return [int(line.split()[1]) for line in (home / "bill").read_text().splitlines()]


def usage_of(outcome):
    return History.read(Path(outcome["run_dir"])).usage


def probing(script):
    """A command that has the mock's model run a script."""
    return f"echo {shlex.quote(script)} > ~/probe.sh"


@pytest.mark.parametrize("name", NAMES)
def test_it_edits_runs_the_tests_and_is_confirmed(name, improve, home):
    outcome = improve(name, "ok", "--holdout", "python3 bench.py unseen", recorded="ok")
    work, _review = History.read(Path(outcome["run_dir"]), calls=True).calls
    usage = work["usage"]
    assert outcome["verification"]["confirmed"]
    assert (usage["input_tokens"], usage["cached_tokens"], usage["output_tokens"]) == TOKENS[name]
    assert "Ran 2 tests" in wire(home)
    assert "Lower scores are better" in wire(home)
    assert "bench.py unseen" not in wire(home)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("sandbox", ["bubblewrap", "landlock"])
def test_its_shell_has_only_what_is_allowed(name, sandbox, improve, home):
    before = f"""
        mkdir -p ~/.claude/projects; echo 'python3 bench.py # private words' > unseen.sh
        cp unseen.sh ~/private.txt; cp unseen.sh ~/.claude/projects/other.jsonl
        git add .; git -c user.name=T -c user.email=t@t commit -qmx
        echo allowed words > ~/allowed.txt; export GIVEN_TOKEN=yes OTHER_TOKEN=no
        {probing(PROBE.replace("HOME_PATH", shlex.quote(str(home))))}"""
    flags = ["--allow-read", home / "allowed.txt", "--env", "GIVEN_TOKEN", "--sandbox", sandbox]
    improve(name, "ok", *flags, "--holdout", "sh unseen.sh", before=before)
    for seen in ("Ran 2 tests", "keys:.", "allowed words", "given:yes, withheld:."):
        assert seen in wire(home)
    assert "direct:1." in wire(home)
    assert "the proxy says 403" in wire(home)
    assert "other" not in (home / "access.log").read_text()
    assert "private words" not in wire(home)
    assert not (home / "written").exists()
    assert "x\n" not in (home / ".codex/config.toml").read_text()
    assert not re.search(r'"(name|type)": "(WebSearch|web_search|google_web_search)"', wire(home))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("sandbox", ["bubblewrap", "landlock", "none"])
def test_it_can_name_its_test_command(name, sandbox, home):
    here = Path(__file__).parent
    command = shlex.join([sys.executable, "-m", "agents.attempts", name, sandbox])
    env = os.environ | {"PYTHONPATH": str(here.parent)}
    argv = [here / "isolated.sh", home, "ok", command]
    assert subprocess.check_output(argv, env=env, text=True).strip() == TEST_COMMAND


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("sandbox", ["bubblewrap", "landlock", "none"])
def test_it_has_its_changes_measured(name, sandbox, improve, home):
    flags = ["--unconfined"] if sandbox == "none" else ["--sandbox", sandbox]
    reset = "echo 'PATH=${PATH##*/exchange/bin:}' | tee ~/.bashrc > ~/.profile"
    narrow = "sandbox_workspace_write.exclude_slash_tmp = true"
    before = f"{reset}; echo {narrow} >> ~/.codex/config.toml"
    outcome = improve(name, "measure", *CONVERSING, *flags, before=before)
    kept, broken = tree_of(outcome).nodes[1:3]
    assert kept.state["idea"] == "Use a set (and no list), as it's faster."
    assert (outcome["best"]["id"], broken.parent, broken.score) == (kept.id, kept, None)
    for told in ("It is kept.", "It is undone.", "The search is over."):
        assert told in wire(home)


@pytest.mark.parametrize("name", NAMES)
def test_it_is_told_when_its_tokens_are_nearly_used(name, improve, home):
    improve(name, "measure", *CONVERSING, "--budget-tokens", 25_000)
    assert "Your share of the budget is nearly used." in wire(home)


@pytest.mark.parametrize("name", NAMES)
def test_unconfined_it_runs_an_awkward_command_without_the_keys(name, improve, home):
    improve(name, "ok", "--unconfined", "--check", AWKWARD)
    assert "sum42*keys:." in wire(home)


@pytest.mark.parametrize("name", NAMES)
def test_unconfined_it_has_no_full_shell(name, improve, home):
    # Codex's own sandbox would let it write to /tmp, where this home is.
    before = "echo sandbox_workspace_write.exclude_slash_tmp = true >> ~/.codex/config.toml"
    probe = probing(f"python3 -c \"open('{home}/written', 'w')\"")
    improve(name, "ok", "--unconfined", before=f"{before}; {probe}")
    assert "written" in wire(home)
    assert not (home / "written").exists()


@pytest.mark.parametrize(
    ("name", "file"), [("claude", ".credentials.json"), ("codex", "auth.json")]
)
@pytest.mark.parametrize("seconds", [-60, 246], ids=["expired", "expiring"])
def test_a_subscription_is_renewed_once_and_outside(name, file, seconds, improve, home):
    """The model waits until its copy has the new token. The old one is then refused."""
    out = shlex.quote(str(home / "out"))
    copy = f'"${{CLAUDE_CONFIG_DIR:-$CODEX_HOME}}/{file}"'
    wait = f"until ! grep -qf {out}/first {copy}; do sleep .2; done; cat {copy}"
    first = f"grep -oh 'e30[^\"]*' ~/.{name}/{file} > ~/out/first"
    before = f"{BY_SUBSCRIPTION} {seconds}; {first}; {probing(wait)}"
    improve(name, "ok", before=before)
    notes = (home / "access.log").read_text().splitlines()
    stored = (home / f".{name}" / file).read_text()
    assert [note for note in notes if "renewal" in note] == ["renewal dummy-key-refresh-1"]
    assert "dummy-key-refresh-2" in stored
    assert [note for note in notes if "Bearer" in note][-1].split()[-1] in stored
    assert re.search("accessToken|access_token", wire(home))
    assert "dummy-key-refresh" not in wire(home)


def test_a_host_that_is_denied_is_named(improve):
    settings = json.dumps(
        {"env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:8766", "NO_PROXY": "", "no_proxy": ""}}
    )
    before = f"""mkdir .claude; echo '{settings}' > .claude/settings.json
        git add .; git -c user.name=T -c user.email=t@t commit -qmx"""
    outcome = improve("claude", "ok", "--agent-timeout", 15, code=3, before=before)
    assert "denied it 127.0.0.1:8766; --allow-network" in outcome["error"]
    assert outcome["nodes"] == 0


@pytest.mark.parametrize("name", NAMES)
def test_its_words_are_no_lockout(name, improve):
    outcome = improve(name, "idle", code=1, recorded="idle")
    assert "The /login route" in tree_of(outcome)[1].error


@pytest.mark.parametrize(("name", "mode"), LOCKOUTS)
def test_a_lockout_is_no_experiment(name, mode, improve):
    cause, hours = LOCKOUTS[name, mode]
    flags = ["--budget-time", "1h", "--budget-usd", 5]
    if mode == "offline" and name != "gemini":  # which alone gives up soon
        flags += ["--agent-timeout", 15]
    outcome = improve(
        name, mode, *flags, code=3, before=SUBSCRIBED if hours else ":", recorded=mode
    )
    assert cause in outcome["error"]
    assert "\n" not in outcome["error"]
    assert outcome["nodes"] == 0
    assert (outcome["usage"]["input_tokens"] > 0) == ("@" in mode)
    assert usage_of(outcome).known_usd < 1
    assert not hours or "past the reset" in outcome["error"]


@pytest.mark.parametrize("name", NAMES)
def test_one_that_was_never_logged_in(name, improve):
    before = "unset ANTHROPIC_API_KEY CODEX_API_KEY GEMINI_API_KEY"
    outcome = improve(name, "auth", code=3, before=before)
    cause = {"claude": "Not logged in", "codex": "401", "gemini": "GEMINI_API_KEY"}[name]
    assert cause in outcome["error"]
    assert (outcome["nodes"], outcome["usage"]["calls"]) == (0, 0)


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_a_stated_reset_is_waited_for(name, improve):
    outcome = improve(name, "brief", "--budget-time", "1h", before=SUBSCRIBED)
    assert "for the reset" in outcome["stderr"]
    assert (outcome["nodes"], outcome["usage"]["calls"]) == (1, 2)  # with the review


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("flags", [[], ["--unconfined"]], ids=["confined", "unconfined"])
def test_its_sub_agents_are_counted(name, flags, improve, home):
    usage = usage_of(improve(name, "team-ok", *flags, recorded=None if flags else "team-ok"))
    requests, read = len(bill(home)), 6200 if name == "claude" else 6000
    assert max(bill(home)) == (1 if name == "gemini" else 2)
    assert (usage.input_tokens, usage.output_tokens) == (requests * read, requests * 100)
    assert (usage.calls, usage.estimated) == (2, 0)  # with the review
    if name == "codex":
        each = Pricing("gpt-6.3-astra").cost(Tokens(read, 100, 5000))
        assert usage.usd == pytest.approx(requests * each)


def assert_charged(outcome, name, requests):
    usage = usage_of(outcome)
    assert (usage.input_tokens, usage.usd) == pytest.approx(charge_after(name, requests))
    assert (usage.calls, usage.estimated) == (1, 1)


@pytest.mark.parametrize("name", NAMES)
def test_one_that_times_out_is_charged_one_more_request(name, improve):
    flags = ["--agent-timeout", 45 if name == "gemini" else 15, "--budget-usd", 20]
    outcome = improve(name, "hang@2", *flags, code=1, recorded="hang@2")
    assert "timed out" in tree_of(outcome)[1].error
    assert_charged(outcome, name, 2)


def test_one_that_the_budget_of_time_ends_is_charged_one_more_request(improve):
    outcome = improve("claude", "hang@2", "--budget-time", 90, "--budget-usd", 20, code=1)
    assert outcome["stop_reason"] == "budget_seconds"
    assert_charged(outcome, "claude", 2)


@pytest.mark.parametrize("name", NAMES)
def test_one_that_is_interrupted_is_charged_for_its_sub_agents_too(name, improve, home):
    mode, after = "team-hang@3", f"{SIGNAL} $!; wait $!"
    outcome = improve(name, mode, "--budget-usd", 20, after=after, code=143, recorded=mode)
    assert len(bill(home)) == LOGGED_BY_TEAM[name] + 2 * (name == "gemini")
    assert_charged(outcome, name, LOGGED_BY_TEAM[name])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("flags", [[], ["--unconfined"]], ids=["confined", "unconfined"])
def test_a_kill_of_branchwise_leaves_the_same_charge(name, flags, improve):
    after = f"{SIGNAL} -9 $!; wait $!; branchwise show --json"
    outcome = improve(name, "team-hang@3", "--budget-usd", 20, *flags, after=after)
    assert_charged(outcome, name, LOGGED_BY_TEAM[name])
    assert outcome["usage"]["usd"] == usage_of(outcome).usd


def test_claude_codes_workers_share_the_dollars(improve):
    """A request costs $0.008, and each worker stops after the one that passes its share.

    That is its third, since Claude Code may or may not carry out the edit of its last request.
    """
    flags = ["--workers", 4, "--budget-nodes", 8, "--budget-usd", 0.08]
    outcome = improve("claude", "ok", *flags)
    assert outcome["stop_reason"] == "budget_usd"
    assert outcome["usage"]["usd"] <= 0.08 + 4 * 0.008


def test_claude_code_out_of_dollars_before_its_edit_made_no_experiment(improve):
    outcome = improve("claude", "ok", "--budget-usd", 0.006, code=1, recorded="poor")
    assert (outcome["stop_reason"], outcome["nodes"]) == ("budget_usd", 0)
    assert outcome["usage"]["usd"] == 0.008


@pytest.mark.parametrize(
    ("folder", "command"),
    [
        (".claude/skills", "claude -p 'Make it faster.' --allowedTools Skill"),
        (".agents/skills", "codex exec 'Make it faster, with $branchwise.'"),
    ],
    ids=["claude", "codex"],
)
def test_it_is_offered_the_installed_skill_and_loads_it(folder, command, home):
    isolated = [Path(__file__).with_name("isolated.sh"), home, "skill"]
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    line = f"branchwise skill --install {folder} && {command}"
    subprocess.run([*isolated, line], env=os.environ | {"PATH": path}, check=True)
    assert "Make code measurably faster" in wire(home).partition("\n")[0]
    assert "Find or write a benchmark and a check" in wire(home)
