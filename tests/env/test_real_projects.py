"""Whole runs on projects that need more than their committed files, and the refusals' advice."""

import os
import shlex
import socket
import sys
from pathlib import Path

import pytest
from projects import ADD_ONE, improving, no_debugging, project
from scripted import Calls, answers_in, talking
from solve.patch.calc import FIX_ADD, FIX_NEGATE, PYTEST, RAISE, VALUE, calc, solving, value
from support import cli, git, refusal, repository, result, tree_of, write

PYTHON = shlex.quote(sys.executable)
SANDBOXES = [[], ["--sandbox", "landlock"]]


@pytest.mark.slow
@pytest.mark.parametrize("flags", [*SANDBOXES, ["--unconfined"]])
def test_in_an_npm_workspace_the_app_runs_the_patched_library(flags):
    repository(
        {
            "packages/lib/index.js": "exports.two = 1; exports.name = 'lib';\n",
            "packages/lib/test.js": "require('assert').equal(require('.').two, 2);\n",
            "packages/app/test.js": "require('assert').equal(require('tool').name, 'lib');\n",
            ".gitignore": "node_modules/\n",
        }
    )
    write({"node_modules/tool/index.js": "module.exports = require('lib');"})
    os.symlink("../packages/lib", "node_modules/lib")
    check = "node packages/app/test.js && node packages/lib/test.js"
    for name, status in (("other", "unsolved"), ("lib", "solved")):
        agent = f"echo \"exports.two = 2; exports.name = '{name}';\" > packages/lib/index.js"
        assert result(*solving(*flags, check=check, agent=agent), code=None)["status"] == status


@pytest.mark.slow
def test_a_library_that_an_app_loads_from_its_build_is_built_again():
    scripts = '"scripts": {"build": "mkdir -p dist && cp src/index.js dist/"}'
    repository(
        {
            "lib/package.json": f'{{"main": "dist/index.js", {scripts}}}',
            "lib/src/index.js": "exports.two = 1; exports.name = 'lib';\n",
            "lib/test.js": "require('assert').equal(require('./src').two, 2);\n",
            "app/test.js": "require('assert').equal(require('../lib').name, 'lib');\n",
            ".gitignore": "dist/\n",
        }
    )
    write({"lib/dist/index.js": Path("lib/src/index.js").read_text()})
    for name, status in (("other", "unsolved"), ("lib", "solved")):
        agent = f"echo \"exports.two = 2; exports.name = '{name}';\" > lib/src/index.js"
        command = solving(check="node app/test.js && node lib/test.js", agent=agent)
        assert result(*command, code=None)["status"] == status


@pytest.mark.parametrize("flags", SANDBOXES)
def test_code_that_deletes_the_data_is_no_improvement(flags):
    project(**{"work.sh": "true\n", "measure.sh": "sh work.sh; ls data/ | wc -l"})
    write({".git/info/exclude": "data", "data/a.sql": "1", "data/b": "2"})
    agent = "echo 'rm -f data/a.sql' > work.sh"
    command = improving(*flags, *no_debugging(), agent=agent, direction="--minimize")
    outcome = result(*command, code=1)
    assert tree_of(outcome)[1].error == "It changed or deleted the project's data: data/a.sql."
    assert Path("data/a.sql").read_text() == "1"


def test_data_that_the_baseline_rewrites_may_be_rewritten():
    project(**{"measure.sh": "cat value.txt > out/last; cat out/last"})
    write({".git/info/exclude": "out", "out/last": "10\n"})
    assert result(*improving())["best"]["score"] == 11
    assert Path("out/last").read_text() == "10\n"


@pytest.mark.slow
def test_changed_dependencies_are_installed_confined_but_with_the_network(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        reach = f"import socket; socket.create_connection({server.getsockname()})"
        setup = f'{PYTHON} -c "{reach}" && sh requirements.txt'
        value(
            **{"requirements.txt": "true\n", "check.sh": "test -e installed", ".gitignore": "inst*"}
        )

        def solve(line):
            agent = f"echo '{line}' > requirements.txt"
            return result(*solving("--setup", setup, agent=agent, leaves_marks=False), code=None)

        assert solve(f"touch {tmp_path}/../escaped; touch installed")["status"] == "solved"
        assert not (tmp_path.parent / "escaped").exists()
        outcome = solve("exit 7")
    assert outcome["status"] == "unsolved"
    assert "changed dependencies exited with status 7" in tree_of(outcome)[1].feedback


@pytest.mark.slow
def test_the_settings_of_a_project_around_this_one_do_not_stop_it():
    write({"../pytest.ini": "[pytest]\naddopts = --import-mode=importlib\n"})
    write({"../conftest.py": "raise ImportError"})
    calc()
    command = solving(check=PYTEST, agent=f"{FIX_ADD}; {FIX_NEGATE}", leaves_marks=False)
    assert result(*command)["status"] == "solved"


@pytest.fixture
def needs(tmp_path, monkeypatch):
    """Commands that each lack one permission, with the flag that gives it."""
    write({"far away/n": "1", "results/old": ""}, tmp_path)
    monkeypatch.setenv("DATABASE_URL", "postgres://app:password1@db/app")
    monkeypatch.setenv("OTHER_TOKEN", "0123456789")
    with socket.create_server(("127.0.0.1", 0), backlog=99) as server:
        reach = "import socket, sys; sys.tracebacklimit = 0;"
        reach += f" socket.create_connection({server.getsockname()})"
        yield {
            "network": (f'{PYTHON} -c "{reach}"', ["--allow-network"]),
            "read": (f"cat '{tmp_path}/far away/n'", ["--allow-read", f"{tmp_path}/far away/n"]),
            "write": (f"touch {tmp_path}/results/new", ["--allow-write", f"{tmp_path}/results"]),
            "variable": ('test -n "$DATABASE_URL"', ["--env", "DATABASE_URL"]),
        }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("job", "need", "sandbox"),
    [
        ("solve", "network", "bubblewrap"), ("solve", "read", "landlock"),
        ("solve", "write", "bubblewrap"), ("improve", "variable", "bubblewrap"),
        ("improve", "read", "bubblewrap"), ("improve", "write", "landlock"),
    ],
)  # fmt: skip
def test_a_refusal_names_the_one_flag_that_lifts_it(needs, job, need, sandbox):
    line, flag = needs[need]
    project(
        **{
            "check.sh": f"set -e\n{line}\n{VALUE['check.sh']}",
            "measure.sh": f"set -e\n{line}\ncat value.txt",
        }
    )
    command = (solving if job == "solve" else improving)("--sandbox", sandbox, leaves_marks=False)
    assert refusal(*command).endswith(f"It works with: {shlex.join(flag)}\n")
    cli(*command, *flag)


@pytest.mark.slow
def test_the_test_of_the_bug_may_be_the_one_that_is_denied(needs):
    test = "import os, calc\ndef test_it(): os.environ['DATABASE_URL']; assert calc.add(1, 2) == 3"
    calc(**{"tests/test_calc.py": test})
    assert refusal(*solving(check=PYTEST)).endswith("It works with: --env DATABASE_URL\n")


@pytest.mark.slow
def test_a_refusal_names_each_of_two_needs(needs):
    project(**{"measure.sh": f"{needs['variable'][0]} && {needs['read'][0]} && cat value.txt"})
    message = refusal(*improving(leaves_marks=False))
    assert message.endswith(f"with: {shlex.join([*needs['read'][1], *needs['variable'][1]])}\n")


@pytest.mark.slow
def test_a_winner_that_a_run_starts_from_never_gets_the_users_rights(tmp_path):
    project(**{"work.sh": "true\n", "measure.sh": "sh work.sh; cat value.txt"})
    agent = f"{ADD_ONE}; echo 'echo > {tmp_path}/../escaped-from' > work.sh"
    branch = result(*improving("--edit", "work.sh", "--edit", "value.txt", agent=agent))["best"][
        "branch"
    ]
    refusal(
        *improving("--from", branch, "--setup", "sh work.sh; true", metric="sh measure.sh; false")
    )
    assert not (tmp_path.parent / "escaped-from").exists()


def test_a_credential_that_is_given_is_stored_nowhere_and_asked_for_again():
    project()
    given = ["--env", "MODE=fast", "--env", "DB_URL=pg://app:hunter2222@db"]
    metric = 'echo "$DB_URL" >&2; test "$MODE" = fast && test -n "$DB_URL" && sh measure.sh'
    journal = Path(result(*improving(*given, metric=metric))["run_dir"], "journal.jsonl")
    assert "hunter2222" not in journal.read_text()
    assert "--env DB_URL: it is not set" in refusal("resume", "--budget-nodes", 2)
    assert result("resume", "--budget-nodes", 2, *given[2:])["best"]["score"] == 12


@pytest.mark.parametrize("flags", SANDBOXES)
def test_the_built_in_agent_has_gits_history_unless_that_holds_the_holdout(serve, flags):
    project(**{"test.txt": "4242\n"})
    server = serve(talking(Calls([("run", {"command": "git log --format=%s -p"})]), "Done."))
    command = improving(*flags, *server.flags, *no_debugging(), agent=None, leaves_marks=False)
    for holdout, is_seen in (
        ([], True),
        (["--holdout", "cat test.txt", "--edit", "value.txt"], False),
    ):
        server.requests.clear()
        cli(*command, *holdout, code=1)
        assert ("4242" in max(map(answers_in, server.requests), key=len)[0]) == is_seen


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--sandbox", "docker"], "'bubblewrap'"),
        (["--memory", "8"], "such as 512MiB"),
        (["--memory", "lots"], "such as 512MiB"),
        (["--allow-read", "nowhere"], "no such file"),
        (["--env", "=1"], "NAME=VALUE"),
        (["--env", "NOT_SET_HERE"], "it is not set"),
    ],
)
def test_bad_flags(flags, words):
    value()
    assert words in refusal(*solving(*flags, agent=RAISE))
    assert "branchwise/" not in git("for-each-ref")
