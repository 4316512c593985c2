"""A worker's files are the same as those of a worktree here, whatever git converts."""

import asyncio
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from in_process import Pickling, commit, open_project
from support import git, repository, write

from branchwise.engine.tasks import here
from branchwise.env.worker_pool import WorkerPool
from branchwise.repo.git import packs

ROT13 = "tr a-zA-Z n-za-mN-ZA-M"


@dataclass
class Look:
    """A task that reads every file, and runs a command. It also says what then looks changed."""

    line: str = "true"

    async def __call__(self, workspace):
        root = await workspace.root()
        paths = [path.relative_to(root) for path in root.rglob("*") if path.is_file()]
        files = {str(p): (root / p).read_bytes() for p in paths if ".git" not in p.parts}
        printed = (await workspace.exec(self.line)).text
        return files, printed, list(await workspace.dirty_files())


@pytest.fixture
def on_both_sides(tmp_path, monkeypatch):
    """Carry out a task here, and on a worker that has other git settings and no git-lfs."""
    theirs = '[core]\nautocrlf = true\n[filter "lfs"]\nprocess = false\nrequired = true\n'
    write({"ours": "", "theirs": theirs}, tmp_path)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "ours"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")

    class Unlike(Pickling):
        async def run_on(self, address, measurement):
            with monkeypatch.context() as worker:
                worker.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "theirs"))
                return await super().run_on(address, measurement)

    async def run(task, changes, place):
        project = await open_project(check="true")
        head = project.base
        head = await commit(project.repository, head, changes) if changes else head
        environment = project.environment(place=place)
        try:
            return await environment.run(task, environment.open(head))
        finally:
            environment.close()

    def both(task, changes=None):
        local, remote = (
            asyncio.run(run(task, changes, place)) for place in (here, WorkerPool(Unlike()))
        )
        assert remote == local
        return remote

    return both


def test_every_kind_of_conversion_is_repeated_and_only_a_real_change_is_one(on_both_sides):
    git("init", "-q")
    for name in ("filter.secret.clean", "filter.secret.smudge"):
        git("config", name, ROT13)
    attributes = "*.bat eol=crlf\nid ident\nwide working-tree-encoding=UTF-16LE\n"
    files = {
        ".gitattributes": attributes.encode(),
        "a é=.key": b"plain" * 30_000,
        "new.key": b"",
        "run.bat": b"a\r\n",
        "wide": "w".encode("utf-16-le"),
        "same-blob": b"a\n",
    }
    write({".git/info/attributes": "*.key filter=secret\n"})
    repository(files | {"id": "$Id$"})
    line = "echo b >> run.bat; git diff --name-only; touch *"
    seen, printed, changed = on_both_sides(Look(line), {"new.key": "arj"})
    assert seen.pop("id").startswith(b"$Id: ")
    assert [line for line in printed.splitlines() if "warning" not in line] == ["run.bat"]
    assert (seen, changed) == (files | {"new.key": b"new"}, ["run.bat"])


@pytest.mark.parametrize(("setting", "content"), [("true", b"a\r\n"), ("false", b"a\n")])
def test_the_users_line_ends_count_and_not_the_workers(on_both_sides, setting, content):
    repository({"a": "a\n"})
    git("config", "core.autocrlf", setting)
    assert on_both_sides(Look("git status -s; touch *"), {"b": "a\n"}) == (
        {"a": content, "b": content},
        "",
        [],
    )


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
def test_lfs_files_arrive_whole_also_in_a_submodule_and_a_patch(on_both_sides, tmp_path):
    git("lfs", "install", "--skip-repo")
    tracked, data = {".gitattributes": "*.bin filter=lfs -text\n"}, os.urandom(100_000)
    repository(tracked | {"b.bin": b"inner"}, tmp_path / "library")
    repository(tracked | {"a.bin": data, "b.bin": b"patched"})
    pointer = git("show", "HEAD:b.bin") + "\n"
    write({"b.bin": b"old"})
    git("submodule", "add", "-q", str(tmp_path / "library"), "lib")
    git("commit", "-qam", "library")
    seen, _, changed = on_both_sides(Look("touch *.bin lib/*.bin"), {"b.bin": pointer})
    assert "git-lfs" in pointer
    assert [seen[name] for name in ("a.bin", "b.bin", "lib/b.bin")] == [data, b"patched", b"inner"]
    assert changed == []


def tagged(folder, *names):
    for name in names:
        write({"version": name}, folder)
        git("commit", "-qam", name, folder=folder)
        git("tag", *["-am", name] * name.startswith("v"), name, folder=folder)


@pytest.mark.parametrize("most", [100, 3])
def test_a_worker_derives_the_same_version(on_both_sides, tmp_path, monkeypatch, most):
    monkeypatch.setattr(packs, "_MAX_HISTORY", most)
    for folder in (tmp_path / "library", Path()):
        repository({"version": ""}, folder)
        tagged(folder, "v1", "v2", "light")
    tagged(tmp_path / "library", "v3")
    git("submodule", "add", "-q", str(tmp_path / "library"), "lib")
    git("commit", "-qam", "library")
    line = "for kind in '' --tags; do git describe $kind | cut -d- -f1,2; done; git -C lib describe"
    assert on_both_sides(Look(line), {"a": ""})[1].split() == ["v2-3", "light-2", "v3"]


def test_the_history_of_a_shallow_clone_ends_where_the_users_does(on_both_sides, tmp_path):
    repository({"version": ""}, tmp_path / "origin")
    tagged(tmp_path / "origin", "v1", "v2")
    git("clone", "-q", "--depth=2", (tmp_path / "origin").as_uri(), ".")
    line = "git log --format=%s; git rev-parse --is-shallow-repository"
    assert on_both_sides(Look(line))[1].split() == ["v2", "v1", "true"]
