"""Outside agents that measure their changes with `branchwise-measure`."""

import asyncio
import json
import os
import shlex
from pathlib import Path

import pytest
from projects import ADD_ONE, FILES, improving, no_debugging, project
from support import git, processes, repository, result, started, tree_of, until, write

from branchwise.agents.external.base import Report, Spent
from branchwise.agents.external.budget import AgentBudget, ShareWatch, Work
from branchwise.agents.external.channel import STOP
from branchwise.agents.external.codex import Codex
from branchwise.engine.budget import Budget, Usage
from branchwise.engine.errors import Exhausted
from branchwise.engine.journal.history import History
from branchwise.engine.run_state import RunState
from branchwise.engine.scope import Scope
from branchwise.env.benchmark_lock import BenchmarkLock
from branchwise.models.prices import Tokens

CLIMB = f'while {ADD_ONE}; branchwise-measure "Add one."; do :; done'
SANDBOXES = ["bubblewrap", "landlock", "none", pytest.param("srt", marks=pytest.mark.slow)]


def to(value):
    return f'echo {value} > value.txt; branchwise-measure "Make it {value}."'


def wait_for(path):
    return f"until test -e {path}; do sleep .02; done"


def once(tmp_path, script):
    """An agent that runs a script the first time, and afterwards changes nothing."""
    return f"mkdir {tmp_path}/once 2>/dev/null || exit 0; {script}"


def slow_at(value, tmp_path):
    """A project whose metric, at this value, makes the file `begun` and waits for `go`."""
    wait = f"touch {tmp_path}/begun; {wait_for(tmp_path / 'go')}"
    project(**{"measure.sh": f"if grep -qx {value} value.txt; then {wait}; fi; cat value.txt"})


def scores(outcome):
    return [node.score for node in tree_of(outcome).nodes[1:]]


def history(outcome):
    return History.read(Path(outcome["run_dir"]), calls=True)


@pytest.mark.parametrize("sandbox", SANDBOXES)
def test_one_run_makes_many_experiments(sandbox, tmp_path):
    project(**{"sub/empty": ""})
    script = f"""exec > {tmp_path}/seen 2>&1
        {to(12)}; echo "status $?"; {to(11)}; echo "now $(cat value.txt), $(git status -s)."
        git log -1 --format=%s; echo 13 > value.txt; cd sub
        bash -lc 'branchwise-measure "Make it 13."'; echo "status $?" """
    write({"tools.sh": script})  # Under bubblewrap it is mounted in the workspace.
    flags = ["--unconfined"] if sandbox == "none" else ["--sandbox", sandbox]
    agent = f"sh {shlex.quote(os.path.abspath('tools.sh'))}"
    outcome = result(*improving(*flags, agent=agent, nodes=3))
    nodes, seen = tree_of(outcome).nodes[1:], (tmp_path / "seen").read_text()
    assert [(node.parent.id, node.score) for node in nodes] == [(0, 12), (1, 11), (1, 13)]
    assert nodes[1].state["idea"] == "Make it 11."
    for told in ("It is kept.\nstatus 0", "It is undone.", "now 12, ", "\nMake it 12", f"s {STOP}"):
        assert told in seen
    assert git("diff", "--name-only", "main", outcome["best"]["branch"]) == "value.txt"


def test_another_strategy_measures_when_the_agent_ends(tmp_path):
    project()
    agent = f"echo I raised it.; {to(12)} | tee {tmp_path}/seen; branchwise-measure Again."
    outcome = result(*improving(*no_debugging(), agent=agent))
    assert (scores(outcome), tree_of(outcome)[1].state["idea"]) == ([12], "I raised it.")
    assert "measures the files when the agent ends" in (tmp_path / "seen").read_text()


def test_in_a_subfolder_it_is_told_what_must_stay_the_same(tmp_path, monkeypatch):
    repository({f"sub/{path}": text for path, text in FILES.items()})
    monkeypatch.chdir("sub")
    agent = f'cp "$BRANCHWISE_PROMPT_FILE" {tmp_path}/prompt; {CLIMB}'
    flags = ["--same", "echo steady", "--allow-write", tmp_path]
    assert scores(result(*improving(*flags, agent=agent, nodes=2, leaves_marks=False))) == [11, 12]
    prompt = (tmp_path / "prompt").read_text()
    assert "must not change: echo steady\n" in prompt
    assert 'branchwise-measure "what I changed"' in prompt


def test_a_verdict_is_neither_the_scripts_error_nor_its_notes():
    project()
    check = "grep -qx 10 value.txt || { echo; echo Error: rate limit exceeded; false; }"
    flags = ["--check", check, "--edit", "value.txt"]
    outcome = result(*improving(*flags, agent=f"echo My notes.; {to(12)}"), code=1)
    assert scores(outcome) == [None]
    assert history(outcome).calls[0]["result"]["work"]["account"] == "My notes."


def test_a_call_that_is_killed_loses_no_verdict_and_no_edit(tmp_path):
    slow_at(9, tmp_path)
    script = f"""echo 9 > value.txt; branchwise-measure Lower. & {wait_for(tmp_path / "begun")}
        kill $!; wait; echo 14 > value.txt; touch {tmp_path}/go
        branchwise-measure Higher. > {tmp_path}/seen"""
    assert scores(result(*improving(agent=script, nodes=2))) == [9, 14]
    first, _, second = (tmp_path / "seen").read_text().partition("This call:")
    assert ("It is undone." in first, "It is kept." in second) == (True, True)


def test_an_experiment_outlasts_an_agent_that_is_killed(tmp_path):
    slow_at(12, tmp_path)
    call = f"echo 12 > value.txt; branchwise-measure {tmp_path}/call$((1 + 1))"
    script = f"{call} & {wait_for(tmp_path / 'begun')}; touch {tmp_path}/dying; kill -9 $$"
    with started(*improving("--json", agent=script)) as run:
        until((tmp_path / "dying").exists)
        until(lambda: not processes(f"{tmp_path}/call2"))
        (tmp_path / "go").touch()
        assert json.loads(run.communicate()[0])["best"]["score"] == 12


def test_after_a_kill_of_the_run_the_experiment_is_finished_and_built_on(tmp_path):
    slow_at(12, tmp_path)
    with started(*improving(agent=f"echo >> {tmp_path}/runs; {CLIMB}", nodes=4)) as run:
        until((tmp_path / "begun").exists)
        run.kill()
        run.communicate()
    until(lambda: not processes(f"{tmp_path}/runs"))
    (tmp_path / "go").touch()
    assert scores(result("resume")) == [11, 12, 13, 14]
    assert (tmp_path / "runs").read_text() == "\n\n"


@pytest.mark.slow
def test_the_timeout_is_on_the_work_between_experiments(tmp_path):
    """Together its pauses pass the limit, and so does one measurement. Idle calls gain no time."""
    project(**{"measure.sh": "grep -qx 11 value.txt && mkdir $MARK && sleep 5; cat value.txt"})
    idle = "while :; do branchwise-measure Nothing.; done"
    script = f"for n in 1 2 3; do sleep 2; {ADD_ONE}; branchwise-measure Add.; done; {idle}"
    flags = ["--agent-timeout", 4, "--env", f"MARK={tmp_path}/slept"]
    outcome = result(*improving(*flags, agent=once(tmp_path, script), nodes=4))
    assert scores(outcome) == [11, 12, 13, None]
    assert history(outcome).calls[0]["result"]["work"]["remark"] == "The agent timed out after 4 s."


def test_one_that_will_not_stop_is_ended():
    project()
    outcome = result(*improving(agent=f"while :; do {ADD_ONE}; branchwise-measure Add.; done"))
    assert scores(outcome) == [11]


def test_an_outage_lets_every_agent_end_and_none_is_paid_for_again(tmp_path):
    full = f"grep -qx 50 value.txt && ! test -e {tmp_path}/mended"
    project(**{"measure.sh": f"if {full}; then echo No space left on device; exit 1; fi; cat v*"})
    first = f"{wait_for(tmp_path / 'second')}; {to(50)}; touch {tmp_path}/told; echo First notes."
    second = f"touch {tmp_path}/second; {wait_for(tmp_path / 'told')}; {CLIMB}; echo More notes."
    agent = f"if mkdir {tmp_path}/first 2>/dev/null; then {first}; else {second}; fi"
    outcome = result(*improving("--workers", 2, agent=agent, nodes=30), code=3)
    assert "The disk is full" in outcome["error"]
    notes = {call["result"]["work"]["account"] for call in history(outcome).calls}
    assert notes == {"First notes.", "More notes."}
    (tmp_path / "mended").touch()
    resumed = result("resume", "--budget-nodes", outcome["nodes"] + 1)
    assert resumed["best"]["score"] == 50
    steps = [call["step"] for call in history(resumed).calls]
    assert (steps.count(1), steps.count(2)) == (1, 1)  # A third may have been about to start.
    assert all(node.score for node in history(resumed).tree)


def test_workers_take_turns_with_a_timing(tmp_path):
    busy = f"ls {tmp_path}/busy-* >/dev/null 2>&1"
    project(**{"measure.sh": f"{busy} && echo t=1s || echo t=$(cat value.txt)s"})
    work = f"busy=$(mktemp {tmp_path}/busy-XXXXXX); sleep .2; {ADD_ONE}; rm $busy"
    agent = f"while {work}; branchwise-measure Add.; do :; done"
    flags = ["--workers", 3, "--metric-name", "t"]
    outcome = result(*improving(*flags, agent=agent, nodes=6))
    assert (len(scores(outcome)), min(scores(outcome))) == (6, 11)


def test_a_paused_agent_goes_on_only_when_no_timing_waits():
    async def main():
        lock, ledger, events = BenchmarkLock(), RunState(Budget(), 2, 0).ledger, []
        both, turn = asyncio.Barrier(2), asyncio.Lock()

        async def agent():
            async with lock.working() as worker:
                await both.wait()
                async with worker.paused(), lock.exclusive(ledger), turn:
                    await asyncio.sleep(0.05)
                    events.append("timed")
                events.append("works")

        await asyncio.gather(agent(), agent())
        return events

    assert asyncio.run(main()) == ["timed", "timed", "works", "works"]


def share_after(conversation, left, work):
    """The tokens that a run gets, once a conversation has ended and so many are left."""

    async def main():
        budget, state = AgentBudget(Codex(), 1, None), RunState(Budget(tokens=left), 1, 0)
        budget.learn(state, conversation, Work.CONVERSATION)
        async with budget.share(Scope(state), False, work) as (hold, _):
            return hold.reserved.tokens

    return asyncio.run(main())


def test_a_long_conversation_keeps_no_later_run_from_starting():
    ten_experiments = Usage(10, 5_000_000)
    assert share_after(ten_experiments, 600_000, Work.CONVERSATION) == 600_000
    assert share_after(ten_experiments, 100_000, Work.SIDE_TASK) == 100_000
    for left, work in [(400_000, Work.CONVERSATION), (10_000, Work.SIDE_TASK)]:
        with pytest.raises(Exhausted):
            share_after(ten_experiments, left, work)


@pytest.mark.parametrize("budget", [Budget(tokens=100_000), Budget(usd=0.1)])
def test_it_is_to_stop_before_its_share_is_used(budget):
    async def main():
        agents, state = AgentBudget(Codex(), 1, (1, 1)), RunState(budget, 1, 0)
        async with agents.share(Scope(state), False, Work.CONVERSATION) as (hold, _):
            watch = ShareWatch(agents, state, hold)
            for experiments in range(1, 6):
                watch.tell(Report(spent=[Spent("", Tokens(19_000, 1000))] * experiments))
                if not watch.allows_another():
                    return experiments

    assert asyncio.run(main()) == 4
