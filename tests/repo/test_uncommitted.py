"""A run says which uncommitted work it takes, publishes none, and leaves credentials alone."""

import json
from pathlib import Path

import pytest
from projects import improving, project
from scripted import calling, talking
from solve.patch.calc import RAISE, solving, value
from support import checkout_state, cli, git, repository, result, write

from branchwise.repo import credentials

PEM = "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASC\n-----END PRIVATE KEY-----\n"
ACCOUNT = json.dumps({"type": "service_account", "private_key": PEM})
CREDENTIALS = {
    "gcp é.json": ACCOUNT,
    "utf16.txt": ACCOUNT.encode("utf-16"),
    "tests/deploy": PEM.replace("\n", "\r\n"),
    "PROD.ENV": "A=1",
    "keys/store.p12": b"\0\1",
    "secrets.yaml": "a: b",
    "accessKeys.csv": "id,secret\nAKIA" + "Q7" * 8 + ",x",
    "notes.md": "my token is ghp_" + "aB3" * 12,
    "local.py": "OPENAI = 'sk-proj-" + "a1" * 15 + "'",
    "local_settings.py": "DB_PASSWORD = 'k29Xw81mQz77'",
    "config.ini": "\ufeff[db]\r\nPassword = hunter2\r\n",
    "settings.xml": "<password>hunter2</password>",
    "db.yml": "url: postgres://app:hunter2@db/app",
    "deploy.sh": "export API_TOKEN=9f8e7d6c5b4a39281706",
    "dump.txt": "it is exported-value-1234",
}
ORDINARY = {
    "secrets.py": "password = input()\ntoken = make_token2(user_id_1234)",
    "credentials.go": 'const header = "-----BEGIN PRIVATE KEY-----"',
    "tests/test_login.py": "login(password='k29Xw81mQz77')",
    "tests/users.json": '{"password": "hunter2"}',
    "db.py": "URL = 'postgresql://postgres:postgres@localhost'",
    "compose.yml": "password: ${DB_PASSWORD}\nsecret: true",
    "prod.env.example": "PASSWORD=",
    "lexer.json": '{"token": "identifier", "task-runner-for-the-whole-project": 1}',
    "cert.pem": "-----BEGIN CERTIFICATE-----\nMIIEvQIBADANBgkq",
}


def test_credentials_are_told_from_ordinary_files(monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "exported-value-1234")
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    write(files := CREDENTIALS | ORDINARY)
    assert [path for path in files if credentials.are_in(Path(), path, None)] == list(CREDENTIALS)
    assert not credentials.are_in(Path(), "gcp é.json", ACCOUNT.encode())


def test_credentials_reach_no_prompt_no_report_and_no_commit(serve):
    value(**{"config.ini": "key=\n"})
    write({"staged.json": ACCOUNT})
    git("add", ".")
    write({"service-account.json": ACCOUNT, "config.ini": f"key={PEM}", "notes.md": "Mine.\n"})
    server = serve(talking(calling("run", command=f"cat *; {RAISE}"), "Done."))
    before, done = checkout_state(), cli(*solving(*server.flags, "--json", agent=None))
    assert "never committed: notes.md\n" in done.stderr
    assert "work in config.ini, service-account.json, staged.json." in done.stderr
    assert checkout_state() == before
    cli("show", "--html", "../report.html")
    journal = Path(json.loads(done.stdout)["run_dir"], "journal.jsonl").read_text()
    seen = [str(server.requests), journal, Path("../report.html").read_text()]
    assert not any("MIIEvQ" in text for text in (*seen, git("log", "--all", "-p")))
    assert "Mine." in seen[0]


def test_no_branch_holds_uncommitted_work_and_the_result_keeps_its_name():
    value(other="committed\n")
    write({"other": "private\n", "diary.md": "private\n"})
    best = result(*solving(nodes=2))["best"]
    git("init", "-q", "--bare", "../remote")
    git("push", "-q", "--all", "../remote")
    assert "private" not in git("log", "--all", "-p", folder="../remote")
    assert git("rev-parse", best["branch"]) == best["commit"]
    assert f"Kept: {best['branch']}." in cli("clean").stdout
    git("gc", "-q", "--prune=now")
    cli("apply", "--commit")
    assert git("show", "--format=", "--name-only") == "value.txt"


def test_with_no_uncommitted_work_the_result_is_on_an_ordinary_branch():
    value()
    assert result(*solving())["best"]["branch"] in git("branch")


@pytest.mark.parametrize("mark", ["--assume-unchanged", "--skip-worktree"])
def test_a_change_that_git_is_told_to_overlook_is_taken_and_stays_overlooked(mark):
    lines = "".join(f"{number}\n" for number in range(9))
    value(local=lines)
    git("update-index", mark, "local")
    write({"local": f"{lines}mine\n"})
    results, agent = git("ls-files", "-v"), f"{RAISE}; sed -i s/0/zero/ local"
    done = cli(*solving(check="sh check.sh && grep -q mine local", agent=agent))
    assert "uncommitted changes: local" in done.stderr
    cli("apply", "--commit")
    assert Path("local").read_text() == f"{lines}mine\n".replace("0", "zero")
    assert (
        git("show", "HEAD:local").split() == git("show", ":local").split() == ["zero", *"12345678"]
    )
    assert git("ls-files", "-v") == results


def test_a_sparse_checkout_loses_no_file():
    value(**{"far/file": "far\n"})
    git("sparse-checkout", "set", "near")
    assert git("show", f"{result(*solving())['best']['commit']}:far/file") == "far"


def test_improve_says_that_it_leaves_an_overlooked_change_out():
    project(local="old\n")
    git("config", "core.ignoreStat", "true")
    git("update-index", "--assume-unchanged", "local")
    write({"local": "mine\n"})
    assert "left out of the experiments: local" in cli(*improving()).stderr


def test_uncommitted_work_in_a_submodule_is_mentioned():
    repository({"inner": "old\n"}, "../library")
    value()
    git("submodule", "add", "-q", "../library", "library")
    git("commit", "-qm", "Add the library")
    write({"library/inner": "mine\n"})
    assert "in the submodule library" in cli(*solving()).stderr
