"""A run that starts from a given commit shows its workspaces nothing that came after it."""

import asyncio
from pathlib import Path

import pytest
from in_process import commit
from support import git, repository, write

from branchwise.agents.context.instructions import Instructions
from branchwise.config.spec import EnvConfig, ModelConfig, RepositoryTask
from branchwise.env.project import Project, Start
from branchwise.repo.git import sealing
from branchwise.repo.git.repository import Repository
from branchwise.repo.git.worktrees import usual_home

FUTURE = "from the future"
EVERY_OBJECT = "git cat-file --batch-all-objects --batch"


def committed(files, folder="."):
    write(files, folder)
    git("add", ".", folder=folder)
    git("commit", "-qm", " ".join(files.values()) or "Move on", folder=folder)
    return git("rev-parse", "HEAD", folder=folder)


async def sealed_project(base, folder=".", **env):
    start = Start(await Repository.find(Path(folder)), base, is_sealed=True)
    return await Project.open(
        start, {"check": "true"}, RepositoryTask(), EnvConfig(**env), ModelConfig()
    )


def outputs(base, *lines, folder=".", **env):
    """Run each line in a workspace with one change, after another attempt has used its worktree."""

    async def work():
        project = await sealed_project(base, folder, **env)
        environment = project.environment()
        try:
            other = environment.open(await commit(project.repository, base, {"b": FUTURE}))
            await other.open()
            await other.close()
            workspace = environment.open(await commit(project.repository, base, {"b": "mine\n"}))
            return [(await workspace.exec(line)).text.strip() for line in lines]
        finally:
            environment.close()
            assert not environment.worktrees.root.exists()

    return asyncio.run(work())


@pytest.mark.parametrize(
    "env", [{"sandbox": "bubblewrap"}, {"sandbox": "landlock"}, {"unconfined": True}], ids=str
)
def test_git_works_and_holds_nothing_later(env):
    repository({"inner": "old"}, "../library")
    repository({"a": "one\n"})
    git("tag", "-am", "The first", "v1")
    git("submodule", "add", "-q", str(Path("../library").resolve()), "library")
    base = committed({"a": "two\n"})
    committed({"inner": FUTURE}, "library")
    committed({"a": FUTURE})
    git("tag", "-am", FUTURE, "v2")
    git("gc", "-q")  # The old files are now stored as differences from the later ones.
    objects, inner, log, version, tags, diff, status, sound = outputs(
        base,
        f"{EVERY_OBJECT} | tr -cd '[:print:]'",
        f"cd library && git log --format=%s && {EVERY_OBJECT} | tr -cd '[:print:]'",
        "git log --format=%s -- a b",
        "git describe",
        "git tag",
        "git diff v1 -- a b",
        "echo > a; git status --short",
        "git fsck --lost-found 2>/dev/null && echo sound",
        **env,
    )
    assert "mine" in objects and FUTURE not in objects
    assert inner.startswith("start\n") and FUTURE not in inner
    assert log.split() == ["x", "two", "start"]
    assert version.startswith("v1-2-g") and tags == "v1"
    assert "-one\n+two" in diff and "+mine" in diff
    assert (status, sound) == ("M a", "sound")


@pytest.mark.parametrize("sandbox", ["bubblewrap", "landlock"])
def test_an_allowed_folder_opens_neither_the_users_git_nor_other_runs(sandbox):
    repository({"a": "one"}, "../main")
    base = git("rev-parse", "HEAD", folder="../main")
    git("worktree", "add", "-q", str(Path("linked").resolve()), folder="../main")
    committed({"a": FUTURE}, "linked")
    main = Path("../main").resolve()
    write({"another-run/a": FUTURE}, home := usual_home())
    lines = f"cat {main}/a", f"git --git-dir={main}/.git show linked:a; cat {home}/another-run/a"
    read = main, home.parent
    allowed, shown = outputs(base, *lines, folder="linked", sandbox=sandbox, allow_read=read)
    assert allowed == "one" and FUTURE not in shown


def test_a_long_history_is_cut_beyond_its_nearest_tag(monkeypatch):
    monkeypatch.setattr(sealing, "_RECENT", 2)
    repository({"a": "0"})
    for number in range(1, 9):
        base = committed({"a": str(number)})
        if number in (1, 5):
            git("tag", "-am", "A release", f"v{number}")
    lines = "git log --format=%s -- a", "git describe", "git tag", "git blame -s a"
    log, version, tags, blamed = outputs(base, *lines, unconfined=True)
    assert log.split() == [*"876543"]
    assert version.startswith("v5-4-g") and tags == "v5"
    assert blamed.startswith(base[:7])


def test_only_installed_packages_are_taken_from_the_checkout():
    names = "dist/a.js", "data/n", "pkg/_version.py", "node_modules/x/i.js", "CLAUDE.md"
    repository({"pkg/load.py": repr(names), ".gitignore": "\n".join(names)})
    write(dict.fromkeys(names, FUTURE))

    async def work():
        project = await sealed_project(git("rev-parse", "HEAD"), unconfined=True)
        found = await Instructions.load(project.repository, project.policy, project.base, True)
        return [share.path for share in project.shell.shares], found.by_folder

    assert asyncio.run(work()) == (["node_modules", "pkg/_version.py"], {})
