"""Workspaces live on workers, which are sent each object once, and may be lost at any time."""

import asyncio
import json
import os
import subprocess
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from in_process import Pickling, commit, open_project
from support import git, repository, write

from branchwise.agents import reply_edits
from branchwise.agents.base import PromptContext, Turn
from branchwise.agents.context.instructions import Instructions
from branchwise.agents.terminal import Terminal
from branchwise.agents.tools import Toolbox
from branchwise.agents.working_copy import WorkingCopy
from branchwise.code.agent_proposer import AgentProposer
from branchwise.engine.masking import MASK
from branchwise.env import sharing
from branchwise.env.base import Call
from branchwise.env.worker_pool import WorkerPool
from branchwise.process.command import MIB

ROT13, KEY = "tr a-zA-Z n-za-mN-ZA-M", "sk-0123456789abcdefghij"
SCOPE, CONTEXT = SimpleNamespace(step=None), PromptContext("Goal", "Idea")
mounting_or_not = pytest.mark.parametrize("sandbox", ["bubblewrap", "landlock"])


async def _printed(line, workspace):
    return (await workspace.exec(line)).text.strip()


async def printed(workspace, line):
    return await workspace.environment.run(Call(partial(_printed, line)), workspace)


async def on(cluster, **options):
    project = await open_project(check="true", **options)
    pool = cluster if isinstance(cluster, WorkerPool) else WorkerPool(cluster)
    return project, project.environment(place=pool).open(project.base)


async def agent_on(cluster, **options):
    """Return the built-in agent's files on a cluster, and a function that calls its tools."""
    project, workspace = await on(cluster, **options)
    files = WorkingCopy(SCOPE, workspace, project.policy)
    instructions = await Instructions.load(project.repository, project.policy, project.base)
    toolbox = Toolbox(files, Terminal(project, confined=False), 60_000, instructions)

    def use(name, **arguments):
        return toolbox.use({"id": "1", "name": name, "arguments": json.dumps(arguments)})

    return files, use


def lose_the_worker_in_use(cluster):
    cluster.names.remove(cluster.sent[-1][0])


def test_an_agents_files_stay_on_its_worker_and_its_edits_outlive_that():
    repository({"a": "a\n", "b": "b\n", "stamp": "", ".gitignore": "*.o\n"})
    cluster = Pickling("one", "two", "three")

    async def work():
        files, use = await agent_on(cluster, setup="date +%N > stamp")
        await use("run", command="echo built > x.o; echo new > a; rm b")
        assert "1|built" in await use("read", path="x.o")
        lose_the_worker_in_use(cluster)
        assert (await use("run", command="cat a; ls")).split()[:3] == ["new", "a", "stamp"]
        diff = "```diff\n--- /dev/null\n+++ b/c\n+last\n```"
        reply = SimpleNamespace(text=diff, cut_off=False, garbled="", filtered=False)
        view = SimpleNamespace(files=[], sizes={})
        await reply_edits.apply(reply, view, files, CONTEXT)
        lose_the_worker_in_use(cluster)
        proposer = AgentProposer(None, files.policy, files.workspace.environment)
        return await proposer.commit(SCOPE, files.workspace, Turn(working_copy=files), CONTEXT)

    made = asyncio.run(work())
    assert git("diff", "--name-status", "main", made["commit"]).split() == [*"MaDbAc"]


def test_a_command_that_kills_each_worker_is_an_error_for_the_model():
    class Fragile(Pickling):
        async def run_on(self, address, measurement):
            if "kill-it" in repr(measurement.calls):
                self.names.remove(address)
            return await super().run_on(address, measurement)

    async def work():
        _, use = await agent_on(Fragile(*"abcde"))
        return await use("run", command="kill-it"), await use("run", command="cat a")

    repository({"a": "alive"})
    fatal, after = asyncio.run(work())
    assert fatal == "Error: it was stopped. It killed 4 workers in a row."
    assert after.startswith("alive")


def test_edits_on_a_worker_go_through_the_users_filters():
    git("init", "-q")
    for name in ("filter.secret.clean", "filter.secret.smudge"):
        git("config", name, ROT13)
    repository({".gitattributes": "*.key filter=secret\n*.bat eol=crlf\n", "a": ""})

    async def work():
        files, use = await agent_on(Pickling())
        await use("write", path="new.key", text="plain\n")
        await use("run", command="printf 'a\\r\\n' > run.bat")
        assert "1|plain" in await use("read", path="new.key")
        return files.saved

    saved = asyncio.run(work())
    assert git("show", f"{saved}:new.key") == "cynva"
    assert git("cat-file", "-s", f"{saved}:run.bat") == "2"
    assert b"plain" not in subprocess.check_output(
        ["git", "cat-file", "--batch-all-objects", "--batch"]
    )


def test_a_key_that_a_worker_does_not_know_is_neither_sent_shown_nor_committed(monkeypatch):
    class Keyless(Pickling):
        async def run_on(self, address, measurement):
            with monkeypatch.context() as worker:
                worker.delenv("OPENAI_API_KEY")
                return await super().run_on(address, measurement)

    async def work():
        files, use = await agent_on(cluster)
        return await use("run", command="cat ~/k"), await use("run", command="cp ~/k a"), files

    repository({"a": ""})
    write({"k": KEY}, home := Path("..").resolve())
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    cluster = Keyless()
    shown, copied, files = asyncio.run(work())
    assert shown.startswith(MASK)
    assert (copied, files.is_changed) == (
        "Error: a would hold the value of a secret variable",
        False,
    )
    assert not any(KEY.encode() in request for _, request in cluster.sent)


@mounting_or_not
def test_runs_send_each_object_once_and_none_can_read_anothers(sandbox, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temp"))
    repository({"large": (large := os.urandom(200_000))})
    write({"answer": "later"})
    git("add", ".")
    git("commit", "-qm", "later")
    later, cluster = git("rev-parse", "HEAD"), Pickling()
    pool, env = WorkerPool(cluster), {"sandbox": sandbox, "allow_read": (tmp_path / "temp",)}
    look = (
        "git cat-file --batch-all-objects --batch-check | grep -c commit;"
        f" find {tmp_path}/temp -name answer -o -name 'of-*' 2>&-"
    )

    async def work():
        _, other = await on(pool, env=env)
        await printed(other, "true")
        git("checkout", "-q", f"{later}~")
        for _ in range(2):
            _, workspace = await on(pool, env=env)
            assert await printed(workspace, look) == "1"
            workspace.environment.close()
        assert len(list(tmp_path.glob("temp/branchwise-*/*/repository"))) == 2
        for clean_up in cluster.clean_ups:
            await clean_up()

    asyncio.run(work())
    assert len(large) < sum(len(request) for _, request in cluster.sent) < 1.5 * len(large)
    assert list(tmp_path.glob("temp/branchwise-*")) == []


@mounting_or_not
def test_a_worker_sets_up_once_and_no_attempt_changes_anothers_copy(sandbox, tmp_path, monkeypatch):
    monkeypatch.setitem(sharing._COPIED_BY_CHOICE, "environment", (1, MIB))  # for an overlay
    repository({"a": "start\n", ".gitignore": "env\nnode_modules\n"})
    write({"node_modules/old/a.js": "", "node_modules/kept/a.js": ""})
    setup = (
        f"echo >> {tmp_path}/log; mkdir env; cp a env/seen; echo $PWD/a > env/path;"
        " rm -r node_modules/old; touch node_modules/new"
    )
    look = 'cat env/seen "$(cat env/path)"; ls env node_modules | xargs'
    expected = "start\nchanged\nenv: path seen node_modules: kept new"

    async def work():
        pool = WorkerPool(Pickling())
        for _ in range(2):  # runs
            project, first = await on(pool, env={"sandbox": sandbox}, setup=setup)
            head = await commit(project.repository, project.base, {"a": "changed\n"})
            for fresh in (False, True):
                workspace = first.environment.open(head, fresh=fresh)
                assert await printed(workspace, look) == expected
                await printed(workspace, "echo bad > env/seen; touch env/more; rm node_modules/new")
                await workspace.close()
            first.environment.close()

    asyncio.run(work())
    assert (tmp_path / "log").read_text() == "\n"


def test_a_setup_whose_product_is_bound_to_its_path_runs_for_each_worktree():
    repository({".gitignore": "program\n"})

    async def work():
        setup = "printf '\\0%s' \"$PWD\" > program"
        _, first = await on(Pickling(), env={"sandbox": "landlock"}, setup=setup)
        line = 'test "$(tr -d "\\\\0" < program)" = "$PWD" && echo own'
        return [await printed(each, line) for each in (first, first.environment.open(first.head))]

    assert asyncio.run(work()) == ["own", "own"]


def test_attempts_are_spread_evenly_and_each_ones_checks_stay_beside_it():
    repository({"a": ""})
    cluster = Pickling("one", "two", "three")

    async def attempt(environment, all_open):
        workspace = environment.open(environment.shell.base)
        here = await printed(workspace, "cd ../../..; pwd")
        await all_open.wait()
        check = await printed(environment.open(workspace.head, fresh=True), "cd ../../..; pwd")
        return here, check

    async def work():
        environment, all_open = (await on(cluster))[1].environment, asyncio.Barrier(3)
        return await asyncio.gather(*(attempt(environment, all_open) for _ in range(3)))

    places = asyncio.run(work())
    assert [here for here, _ in places] == [check for _, check in places]
    assert len(set(places)) == 3
