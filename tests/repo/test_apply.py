"""`apply` takes all of a change or none, and leaves the user's own work as it is."""

import os
import shutil
from pathlib import Path

import pytest
from projects import ADD_ONE, improving, in_steps, project
from support import checkout_state, cli, git, refusal, result, write

from branchwise.engine.errors import InputError, Outage
from branchwise.engine.tasks import block_on
from branchwise.repo.applying import apply
from branchwise.repo.transaction import Transaction
from branchwise.runs.stored import Stored

LINES = "".join(f"{number}\n" for number in range(1, 10))
CHANGE = (
    f"{ADD_ONE}; sed -i s/^1/one/ notes; rm old; mkdir 'é new'; printf '\\0\\377' > 'é new/data';"
    " chmod +x tool; ln -s notes link; echo Raised the value by one. Added é new/data and link."
)


def needing(condition):
    """A metric that shows no gain without the rest of the change, which is therefore kept."""
    return {"measure.sh": f"if {condition}; then cat value.txt; else echo 10; fi"}


@pytest.fixture
def won():
    metric = needing("grep -q one notes && test ! -e old -a -d é* -a -x tool -a -L link")
    project(notes=LINES, old="old\n", tool="tool\n", other="other\n", **metric)
    return result(*improving(agent=CHANGE))


def status():
    return git("status", "--porcelain", "-b").split("\n")[1:]


def test_the_whole_change_arrives_from_any_folder_and_only_once(won):
    index = Path(".git/index").read_bytes()
    assert "Applied node 1: 6 files" in cli("apply", won["run_dir"], cwd="tests").stdout
    assert "already" in cli("apply").stdout
    assert Path(".git/index").read_bytes() == index
    git("add", ".")
    assert git("diff", "--cached", won["best"]["commit"]) == ""


def test_a_commit_has_the_figures_and_none_of_the_users_work(won):
    git("config", "user.name", "A User")
    git("config", "user.email", "user@localhost")
    write({"notes": LINES.replace("9", "nine"), "other": "staged\n"})
    git("add", ".")
    write({"notes": LINES.replace("9", "nine").replace("5", "five"), "mine": "new\n"})
    cli("apply", "--commit")
    assert git("diff", "HEAD", won["best"]["commit"]) == ""
    assert git("log", "--format=%an: %s").split("\n")[:-1] == ["A User: Raised the value by one"]
    assert "10 → 11" in git("log", "-1", "--format=%b")
    assert status() == ["MM notes", "M  other", "?? mine"]
    assert Path("notes").read_text().split() == ["one", *"234", "five", *"678", "nine"]
    assert git("show", ":notes").split() == ["one", *"2345678", "nine"]
    assert "already" in cli("apply", "--commit").stdout


def test_a_commit_follows_a_plain_apply_and_later_commits(won):
    write({"other": "later\n"})
    git("commit", "-qam", "later")
    cli("apply")
    cli("apply", "--commit")
    assert status() == []
    assert git("diff", "--name-only", "HEAD", won["best"]["commit"]) == "other"


OBSTACLES = {
    "an edit": lambda: write({"value.txt": "77\n"}),
    "an edit of a deleted file": lambda: write({"old": "dear\n"}),
    "a new file": lambda: write({"é new/data": "mine"}),
    "an ignored file": lambda: write({"link": "mine", ".git/info/exclude": "link"}),
    "a file for a folder": lambda: write({"é new": "mine"}),
    "a folder for a file": lambda: write({"link/inner": "mine"}),
    "a link for a folder": lambda: os.symlink("tests", "é new"),
}


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--commit"]], ids=["plain", "commit"])
def test_work_that_is_in_the_way_stays_and_nothing_changes(flags, won):
    for name, obstruct in OBSTACLES.items():
        obstruct()
        before = checkout_state()
        assert "Nothing was changed" in refusal("apply", *flags), name
        assert checkout_state() == before, name
        git("reset", "-q", "--hard")
        git("clean", "-qfdx", "-e", ".branchwise")
        write({".git/info/exclude": ""})


@pytest.mark.parametrize("lock", ["index.lock", "refs/heads/main.lock"])
def test_a_lock_of_gits_leaves_no_half_of_a_commit(lock, won):
    write({f".git/{lock}": ""})
    assert "Nothing was changed" in refusal("apply", "--commit")
    assert status() == []


def test_line_ends_stay_as_the_checkout_has_them():
    project(
        notes=LINES, **{".gitattributes": "notes text eol=crlf\n"}, **needing("grep -q one notes")
    )
    Path("notes").unlink()
    git("checkout", "notes")
    result(*improving(agent=f"{ADD_ONE}; sed -i s/^1/one/ notes"))
    cli("apply", "--commit")
    assert Path("notes").read_bytes() == LINES.replace("1", "one").replace("\n", "\r\n").encode()


def test_an_unconfirmed_change_is_applied_only_by_its_id():
    project()
    result(*improving(agent=in_steps("echo 7 > value.txt")), code=1)
    assert "--node 1" in refusal("apply")
    assert "no node '9'" in refusal("apply", "--node", 9)
    assert "started from" in refusal("apply", "--node", 0)
    cli("apply", "--node", 1, "--commit")
    assert "10 → 7 in the search, unconfirmed" in git("log", "-1", "--format=%b")


def test_a_patch_is_committed_without_the_work_that_it_started_from():
    project(notes=LINES)
    write({"notes": LINES.replace("9", "nine"), "new": "mine\n"})
    agent = "sed -i s/^1/one/ notes; echo Spelt the first number out"
    cli(
        "solve",
        "Spell it.",
        "--check",
        "grep -q one notes",
        "--edit",
        "notes",
        "--agent-command",
        agent,
    )
    cli("apply", "--commit")
    assert git("show", "HEAD:notes").split() == ["one", *"23456789"]
    assert status() == [" M notes", "?? new"]
    assert "`grep -q one notes` passes" in git("log", "-1", "--format=%b")


def test_a_file_keeps_its_permissions_and_no_empty_folder_is_left():
    project(
        **{"gone/deep/file": "gone\n", "tool": "tool\n"}, **needing("test -x tool -a ! -e gone")
    )
    result(*improving(agent=f"{ADD_ONE}; rm -r gone; chmod +x tool"))
    os.chmod("value.txt", 0o600)
    os.chmod("tool", 0o640)
    cli("apply")
    assert [os.stat(name).st_mode & 0o777 for name in ("value.txt", "tool")] == [0o600, 0o750]
    assert not Path("gone").exists()


def test_a_change_that_git_would_merge_twice_arrives_once():
    project(notes="\n".join("bccbbb") + "\n", **needing("test $(wc -l < notes) = 7"))
    result(*improving(agent=f"{ADD_ONE}; echo b >> notes"))
    write({"notes": "\n".join("bccbabbb") + "\n"})
    cli("apply")
    cli("apply", "--commit")
    assert Path("notes").read_text().split() == list("bccbabbbb")


def test_an_edit_that_is_saved_during_an_apply_stays(won, monkeypatch):
    prepare = Transaction.prepare

    async def prepare_and_save(self, *trees):
        await prepare(self, *trees)
        write({"notes": "saved just now\n"})

    monkeypatch.setattr(Transaction, "prepare", prepare_and_save)
    run = Stored.read(Path(won["run_dir"]))
    with pytest.raises(InputError, match=r"Nothing was changed\. notes was changed just now"):
        block_on(apply(run, run.best, None))
    assert status() == [" M notes"]


@pytest.mark.parametrize(("free", "cause"), [(0, "The disk is full"), (2**30, "git checkout")])
def test_a_failed_write_says_whether_the_disk_is_full(free, cause, won, monkeypatch):
    async def fail(self, *trees):
        raise Outage("git checkout-index failed: error: unable to write file notes")

    usage = shutil.disk_usage(".")._replace(free=free)
    monkeypatch.setattr(Transaction, "prepare", fail)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    run = Stored.read(Path(won["run_dir"]))
    with pytest.raises(Outage, match=rf"^Nothing was changed\. {cause}.*unable to write"):
        block_on(apply(run, run.best, None))


@pytest.mark.parametrize("is_committed", [True, False])
def test_a_change_follows_a_file_that_the_user_has_renamed(is_committed, won):
    git("mv", "notes", "é notes")
    if is_committed:
        git("commit", "-qm", "Rename it")
    write({"é notes": LINES.replace("9", "nine")})
    cli("apply")
    assert "already" in cli("apply").stdout
    cli("apply", "--commit")
    assert Path("é notes").read_text().split() == ["one", *"2345678", "nine"]
    assert git("show", "HEAD:é notes" if is_committed else "HEAD:notes").split()[::8] == [
        "one",
        "9",
    ]
    assert not Path("notes").exists()


def test_the_users_edit_follows_a_rename_even_after_a_kill():
    project(notes=LINES, **needing("test -e moved"))
    result(*improving(agent=f"{ADD_ONE}; mv notes moved"))
    edited = LINES.replace("9", "nine")
    for _ in range(2):  # The second time is as after a kill, since deletions come last.
        write({"notes": edited})
        cli("apply")
        assert (Path("moved").read_text(), Path("notes").exists()) == (edited, False)
    write({"notes": "A new file of the old name.\n"})
    assert "conflicts" in refusal("apply")
