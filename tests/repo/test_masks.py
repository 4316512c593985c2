"""Secrets are masked in what is shown and logged. Code is exact, and never takes a mask in."""

from pathlib import Path

import pytest
from projects import improving, project
from scripted import Calls, answers_in, calling, talking
from solve.patch.calc import RAISE, solving, value
from support import cli, git, result, tree_of

from branchwise.engine.masking import MASK, without_secrets

CODE = 'URL = "postgresql://postgres@localhost/old"\n'
KEY = "sk-live-0123456789abcdef"


@pytest.fixture(autouse=True)
def exported(monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    monkeypatch.setenv("PAYMENT_KEY", KEY)


def test_the_agent_reads_code_exactly_and_every_patch_is_exact(serve):
    value(**{"db.py": CODE})
    looks = [("read", {"path": "db.py"}), ("grep", {"pattern": "URL"})]
    looks.append(("run", {"command": "cat db.py; echo It is $POSTGRES_PASSWORD $PAYMENT_KEY"}))

    def script(body):
        if not (told := answers_in(body)):
            return Calls(looks)
        text = told[0].partition("|")[2].replace("old", "new") + "\n"
        return calling("write", path="db.py", text=text) if len(told) == 3 else "Renamed it."

    server, flags = serve(script), ["--unconfined", "--out", "../fix.patch"]
    printed = cli(*solving(*server.flags, *flags, check="grep -q new db.py", agent=None)).stdout
    told = answers_in(server.requests[1])
    assert all(CODE.strip() in answer for answer in told)
    assert f"It is {MASK} {MASK}" in told[2]
    best = result("show")["best"]
    assert printed == best["patch"] == Path("../fix.patch").read_text()
    assert printed.strip() == git("diff", "main", best["commit"])
    cli("apply")
    assert Path("db.py").read_text() == CODE.replace("old", "new")


def test_a_tool_cannot_write_a_mask_and_earlier_edits_stay(serve):
    value(**{"db.py": CODE})
    calls = [
        ("edit", {"path": "db.py", "old": "old", "new": "new"}),
        ("edit", {"path": "db.py", "old": "postgres@", "new": MASK}),
        (
            "run",
            {"command": f"echo '{MASK}' > more.py; echo 'value = table[key]' >> db.py; {RAISE}"},
        ),
    ]
    server = serve(talking(Calls(calls), "Changed it, and added more.py."))
    commit = result(*solving(*server.flags, agent=None))["best"]["commit"]
    told = answers_in(server.requests[-1])
    assert "only stands for text that was hidden" in told[1]
    assert "Undone: more.py" in told[2]
    assert git("show", f"{commit}:db.py") == CODE.replace("old", "new") + "value = table[key]"


@pytest.mark.parametrize("text", [MASK, KEY])
def test_an_outside_agent_can_commit_neither_a_mask_nor_a_key(text, monkeypatch):
    value(**{"db.py": CODE})
    monkeypatch.setenv("TEXT", text)
    outcome = result(*solving(agent=f'{RAISE}; echo "$TEXT" >> db.py'), code=1)
    assert "db.py would hold" in tree_of(outcome)[1].error
    assert text not in git("log", "--all", "-p")


def test_a_log_that_holds_a_key_is_left_out_even_if_it_is_named():
    value()
    best = result(*solving(agent=f"{RAISE}; env > env.txt; echo Raised it, see env.txt"))["best"]
    assert best["left_out"] == ["env.txt"]


def test_a_key_in_the_users_own_code_is_in_the_patch_and_not_in_the_journal():
    value(**{"db.py": f"KEY = '{KEY}'\nOLD = 1\n"})
    outcome = result(*solving(agent=f"{RAISE}; sed -i s/OLD/NEW/ db.py"))
    assert f" KEY = '{KEY}'\n" in outcome["best"]["patch"]
    assert KEY not in Path(outcome["run_dir"], "journal.jsonl").read_text()


def test_an_experiments_diff_is_exact():
    project(**{"db.py": CODE})
    outcome = result(*improving(agent=f"{RAISE}; sed -i s/old/new/ db.py"))
    assert f"-{CODE}" in tree_of(outcome)[1].data["diff"]


def test_a_longer_word_is_no_secret():
    assert without_secrets("postgresql://app:postgres@db") == f"postgresql://app:{MASK}@db"


def test_a_secret_that_is_part_of_the_mask_does_not_spoil_it(monkeypatch):
    monkeypatch.setenv("ODD_TOKEN", "masked secret")
    assert without_secrets(without_secrets(f"{KEY} masked secret")) == f"{MASK} {MASK}"


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("GITHUB_PAT", "0123456789abcdef", "0123456789abcdef"),
        ("DB_PASS", "correct-horse", "correct-horse"),
        ("AUTHTOKEN", "0123456789abcdef", "0123456789abcdef"),
        ("DEPLOY", f"user:ghp_{'A1' * 18}", f"ghp_{'A1' * 18}"),
    ],
)
def test_a_secret_is_known_by_its_variable_or_by_its_format(monkeypatch, name, value, secret):
    monkeypatch.setenv(name, value)
    monkeypatch.setenv("SSH_AUTH_SOCK", "/run/agent.1234567")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", __file__)
    paths = f"/run/agent.1234567 {__file__}"
    assert without_secrets(f"{secret} {paths}") == f"{MASK} {paths}"
