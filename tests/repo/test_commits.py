"""`apply` commits as the user would: with their hooks, their signature and the tests it needs."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from projects import ADD_ONE, improving, project
from solve.patch.calc import FILES, FIX_ADD, PYTEST, RAISE, solving, value
from support import checkout_state, cli, git, refusal, repository, result, write

ADDS = "from calc import add\n\ndef test_add(): assert add(1, 2) == 3\n"
ZERO = {"calc.py": FILES["calc.py"], "tests/test_zero.py": ADDS.replace("1, 2", "3, 0")}


def hook(name, script, folder=".git/hooks"):
    write({f"{folder}/{name}": f"#!/bin/sh\n{script}\n"})
    os.chmod(f"{folder}/{name}", 0o755)


def status():
    return git("status", "--porcelain", "-b").split("\n")[1:]


def committed(name="HEAD"):
    return git("diff", "--name-only", f"{name}~", name).split("\n")


@pytest.fixture
def solved():
    value(other="other\n", **{".gitignore": "tools/\n"})
    return result(*solving(agent=f"{RAISE}; echo I raised the value to eleven."))


@pytest.mark.parametrize("flags", [["--commit"], ["--branch", "fix/it"]], ids=["head", "branch"])
def test_each_hook_runs_once_and_sees_the_commit(flags, solved):
    log, branch = Path("../log").absolute(), flags[1] if flags[1:] else "main"
    write({"other": "staged\n", "tools/version": "v1\n"})
    git("add", "other")
    seen = "$(git branch --show-current) $(git diff --cached --name-only) $(cat value.txt tools/*)"
    hook("pre-commit", f"echo pre {seen} >> '{log}'")
    hook("prepare-commit-msg", f"echo prepare $2 >> '{log}'")
    hook("commit-msg", 'printf "\\nChange-Id: I1\\n" >> "$1"')
    hook("post-commit", f"echo post $(git rev-parse HEAD) >> '{log}'")
    cli("apply", *flags)
    assert "already" in cli("apply", *flags).stdout
    assert log.read_text().splitlines() == [
        f"pre {branch} value.txt 11 v1", "prepare message", f"post {git('rev-parse', branch)}",
    ]  # fmt: skip
    assert git("log", "-1", "--format=%s/%(trailers)", branch) == (
        "Raised the value to eleven/Change-Id: I1"
    )
    assert (committed(branch), status()) == (["value.txt"], ["M  other"])


def test_a_refusing_hook_changes_nothing_and_no_verify_skips_it(solved):
    write({"other": "mine\n"})
    hook("pre-commit", 'cd "$(dirname "$0")/../.."; echo x >> other; git stash -q; echo No!; false')
    before = checkout_state()
    for flags in (["--commit"], ["--branch", "new"]):
        said = refusal("apply", *flags)
        assert "No!" in said and "Nothing was changed" in said
        assert checkout_state() == before
    cli("apply", "--commit", "--no-verify")
    assert (committed(), status()) == (["value.txt"], [" M other"])


@pytest.mark.parametrize("ending", ["git add value.txt", "git diff --quiet"])
def test_what_a_formatter_rewrites_is_checked_again_and_told(ending, solved):
    hook("pre-commit", f"echo 12 > value.txt; {ending}")
    before = checkout_state()
    assert "The check now fails" in refusal("apply", "--commit")
    assert checkout_state() == before
    hook("pre-commit", f"printf 11 > value.txt; {ending}")
    said = cli("apply", "--commit").stderr
    assert "hooks rewrote value.txt" in said and "still passes" in said
    assert (Path("value.txt").read_text(), status()) == ("11", [])
    assert "already" in cli("apply", "--commit").stdout


@pytest.mark.parametrize(
    "path", [".githooks/post-commit", ".pre-commit-config.yaml", "scripts/lint.sh", "yaml.py"]
)
def test_a_change_cannot_supply_what_a_hook_runs(path):
    mark = Path("../ran").absolute()
    hook("prepare-commit-msg", 'sh "$PWD/scripts/lint.sh"; true python -mpre_commit', ".githooks")
    write({"scripts/lint.sh": "true\n"})
    project(**{"measure.sh": f"grep -qs touch {path} && cat value.txt || echo 10"})
    git("config", "core.hooksPath", ".githooks")
    agent = f"{ADD_ONE}; echo \"touch '{mark}'\" > {path}; chmod +x {path}; echo Added {path} too"
    result(*improving("--edit", "*", "--edit", path, agent=agent))
    assert f"edits {path}, which your git hooks" in refusal("apply", "--commit", "--force")
    assert "No hook runs" in cli("apply", "--commit", "--no-verify").stderr
    assert path in committed() and not mark.exists()


@pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="needs ssh-keygen")
def test_the_commit_is_signed_with_the_key_for_this_folder(solved, monkeypatch):
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", "../key"], check=True)
    write({
        "../global": f'[includeIf "gitdir:{Path.cwd()}/.git"]\npath = work\n',
        "../work": "[user]\nname = W\nemail = w@localhost\nsigningKey = ../none\n"
        "[gpg]\nformat = ssh\n[commit]\ngpgSign\n",
        "../signers": f"w@localhost {Path('../key.pub').read_text()}",
    })  # fmt: skip
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.path.abspath("../global"))
    assert "Nothing was changed" in refusal("apply", "--commit")
    git("config", "user.signingKey", "../key")
    cli("apply", "--commit", "--no-verify")
    shape = ("-c", "gpg.ssh.allowedSignersFile=../signers", "log", "-1", "--format=%G? %ae")
    assert git(*shape) == "G w@localhost"


@pytest.mark.slow
def test_the_failing_test_comes_with_what_it_needs_and_nothing_else():
    repository(ZERO | {"README": "Read.\n"})
    relied = {
        "tests/conftest.py": "import pytest\n@pytest.fixture\ndef two(): return 2\n",
        "tests/data/sum.txt": "3",
        "tests/test_add.py": "import glob, calc\ndef test_add(two):\n"
        "    assert [str(calc.add(1, two))] == [open(p).read() for p in glob.glob('*/*/s*.txt')]\n",
    }
    others = {"README": "Mine.\n", "notes.txt": "mine\n", "tests/test_wip.py": "def test_w(): 1\n"}
    write(relied | others)
    git("add", "README")
    result(*solving(check=PYTEST, agent=FIX_ADD))
    write({"tests/data/sum.txt": "a later edit"})
    cli("apply", "--commit")
    assert committed() == ["calc.py", *relied]
    assert "2 of 2 tests pass" in " ".join(git("log", "-1", "--format=%b").split())
    assert status() == [
        "M  README",
        " M tests/data/sum.txt",
        "?? notes.txt",
        "?? tests/test_wip.py",
    ]


def test_a_check_without_a_report_brings_the_case_that_failed():
    value(**{"check.sh": "for case in tests/*.sh; do sh $case || exit; done", "tests/a.sh": "true"})
    write({"tests/b.sh": "grep -q 11 value.txt", "tests/c.sh": "true", "notes.txt": "mine\n"})
    result(*solving())
    before = checkout_state()[0]
    cli("apply", "--branch", "fix")
    assert committed("fix") == ["tests/b.sh", "value.txt"]
    assert checkout_state()[0] == before


def test_a_commit_that_needs_uncommitted_code_claims_no_pass():
    value(**{"check.sh": "grep -q 11 value.txt && grep -q mine code.c", "code.c": "old\n"})
    write({"code.c": "mine\n"})
    result(*solving())
    assert "lacks your uncommitted work in code.c" in refusal("apply", "--commit")
    cli("apply", "--commit", "--force")
    message = git("log", "-1", "--format=%B")
    assert committed() == ["value.txt"]
    assert "still fails" in message and "Doubt: " in message and "passes" not in message


def test_a_branch_starts_at_head_unless_that_has_gone_elsewhere(solved):
    start = git("rev-parse", "HEAD")

    def parent_after(files, name):
        write(files)
        git("commit", "-qam", name)
        cli("apply", "--branch", name)
        return git("rev-parse", f"{name}~")

    assert parent_after({"other": "later\n"}, "later") == git("rev-parse", "HEAD")
    assert parent_after({"value.txt": "77\n"}, "conflicting") == start
    git("checkout", "-q", "--orphan", "elsewhere", start)
    assert parent_after({}, "unrelated") == start
    assert "a branch main already" in refusal("apply", "--branch", "main/x")
    assert all("no valid name" in refusal("apply", f"--branch={n}") for n in ("", "-f", "a..b"))


@pytest.mark.slow
def test_a_draft_is_opened_once_and_publishes_nothing_else(github):
    value(other="other\n")
    origin = github.repo("team/project").take(".")
    issue = github.issue("team/project", "Raise it, @octo. Fixes #99 [skip ci]", "It is ten.")
    write({"notes.txt": "private\n", "other": "private\n"})
    result("solve", issue, *solving(agent=f"{RAISE}; echo Raise the value to eleven")[2:])
    git("commit", "-qam", "Private work")
    github.faults["POST"] = 503, {"message": "Unavailable"}
    assert "was pushed" in cli("apply", "--pr", code=3).stderr
    github.faults = {}
    url = cli("apply", "--pr").stdout
    assert cli("apply", "--pr").stdout == url
    (pull,) = github.pulls
    assert (pull["html_url"], pull["title"]) == (url.strip(), "Raise the value to eleven")
    assert cli("show", "--markdown").stdout.strip() in pull["body"]
    published = git("log", "--all", "-p", folder=origin.bare)
    assert "+11" in published
    assert not any(text in published for text in ("private", "#99", "[skip ci]", " @octo"))
