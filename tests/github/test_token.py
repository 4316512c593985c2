"""GitHub's token reaches no command of a task that came from an issue."""

import base64
import json
import os
from pathlib import Path

import pytest
from github_mock import TOKEN
from scripted import calling, talking
from solve.patch.calc import RAISE, value
from support import cli, git, write

pytestmark = pytest.mark.slow
HEADER = base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()
VARIABLES = """
    GH_TOKEN GITHUB_TOKEN GH_ENTERPRISE_TOKEN GITHUB_ENTERPRISE_TOKEN ACTIONS_RUNTIME_TOKEN
    ACTIONS_ID_TOKEN_REQUEST_TOKEN MY_COPY_TOKEN
"""


@pytest.fixture
def issue(github, tmp_path, monkeypatch):
    """An issue of a project whose user keeps the token everywhere. `probe.sh NAME` looks for it."""
    home, out = tmp_path / "home", tmp_path / "out"
    files = {
        home / ".config/gh/hosts.yml": f"github.com:\n  user: test\n  oauth_token: {TOKEN}\n",
        home / ".git-credentials": f"https://test:{TOKEN}@github.com\n",
        home / ".netrc": f"machine github.com password {TOKEN}\n",
        home / ".gitconfig": f'[url "https://{TOKEN}@github.com/"]\ninsteadOf = hub:\n',
        home / "included": f"[http]\nextraheader = AUTHORIZATION: basic {HEADER}\n",
    }
    places = " ".join(f"'{path}'" for path in [*files, Path.cwd() / ".git/config"])
    look = f"env; git config --list; git log --format=subject:%s; cat {places} /proc/*/environ"
    write(files | {home / "probe.sh": f"({look}) > {out}/$1 2>&1\n", out / ".keep": ""})
    value(**{"check.sh": f"grep -q 11 value.txt && (sh {home}/probe.sh check; true)\n"})
    github.repo("team/project").take(".")
    git("remote", "set-url", "origin", f"https://me:{TOKEN}@github.com/team/project")
    git("config", "http.extraheader", f"AUTHORIZATION: basic {HEADER}")
    git("config", "include.path", str(home / "included"))
    for name in ("GH_CONFIG_DIR", "GIT_CONFIG_GLOBAL", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    settings = {"COUNT": "1", "KEY_0": "http.extraheader", "VALUE_0": f"Authorization: {HEADER}"}
    given = {f"GIT_CONFIG_{name}": text for name, text in settings.items()} | {"HOME": str(home)}
    for name, text in (dict.fromkeys(VARIABLES.split(), TOKEN) | given).items():
        monkeypatch.setenv(name, text)
    return github.issue("team/project", "The value is wrong", "It must be 11.")


def solve(issue, *flags):
    home, out = Path.home(), Path("../out").resolve()
    allowed = ["--allow-write", out, "--allow-read", home / "probe.sh"]
    setup = ["--setup", f"env > {out}/setup"]
    cli("solve", issue, "--check", "sh check.sh", "--budget-nodes", 1, *allowed, *setup, *flags)
    return {path.name: path.read_text(errors="replace") for path in out.glob("[a-z]*")}


@pytest.mark.parametrize("sandbox", ["bubblewrap", "landlock"])
@pytest.mark.parametrize("agent", ["builtin", "command", "claude"])
def test_no_command_finds_it(issue, serve, monkeypatch, sandbox, agent):
    line = f"sh {os.environ['HOME']}/probe.sh agent; {RAISE}"
    flags = ["--agent-command", line]
    if agent == "builtin":
        flags = ["--base-url", serve(talking(calling("run", command=line), "Raised it.")).url]
    if agent == "claude":  # This stands in for the maker's program, and has its rights.
        end = json.dumps({"type": "result", "result": "Raised it.", "total_cost_usd": 0.01})
        write({"../bin/claude": f"#!/bin/sh\n[ $# -gt 3 ] || exit 0\n{line}; echo '{end}'\n"})
        Path("../bin/claude").chmod(0o755)
        monkeypatch.setenv("PATH", os.path.abspath("../bin"), prepend=os.pathsep)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-key-claude")
        flags = ["--agent", "claude"]
    seen = solve(issue, "--sandbox", sandbox, *flags)
    assert seen.keys() == {"agent", "check", "setup"} and "subject:start" in seen["agent"]
    for text in seen.values():
        assert "PATH=" in text and TOKEN not in text and HEADER not in text


def test_the_check_that_apply_repeats_finds_none(issue):
    write({"notes.txt": "This is uncommitted, so the commit differs from what was tested."})
    solve(issue, "--agent-command", RAISE)
    Path("../out/setup").unlink()
    cli("apply", "--branch", "fix")
    assert TOKEN not in Path("../out/setup").read_text() + Path("../out/check").read_text()


def test_env_passes_it_on(issue):
    line = f"sh {os.environ['HOME']}/probe.sh agent; {RAISE}"
    seen = solve(issue, "--agent-command", line, "--env", "GH_TOKEN")["agent"]
    assert f"GH_TOKEN={TOKEN}" in seen and "GITHUB_TOKEN=" not in seen
