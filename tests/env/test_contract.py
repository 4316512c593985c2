"""What every `Environment` must do, in every sandbox, on this machine or on a worker."""

import asyncio
import os
import secrets
import shlex
import socket
import subprocess
import sys
import time
import venv
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from in_process import Pickling, commit, open_project
from support import checkout_state, git, processes, repository, write

from branchwise.engine.tasks import here
from branchwise.env import sharing
from branchwise.env.worker_pool import WorkerPool
from branchwise.process.command import MIB

KINDS = {
    "bubblewrap": ({"sandbox": "bubblewrap"}, here),
    "no-overlay": ({"sandbox": "bubblewrap"}, here),
    "landlock": ({"sandbox": "landlock"}, here),
    "srt": ({"sandbox": "srt"}, here),
    "dask": ({"sandbox": "auto"}, None),
    "unconfined": ({}, here),
}
SLOW = ("no-overlay", "srt", "dask")
FILES = {
    "a.txt": "old",
    "setup.sh": "cat a.txt > seen",
    "secret/key": "k",
    "load.py": "open('data/n')",
    ".gitignore": "data/\nnotes/\n.env\nnode_modules/\n.venv/\n_version.py\n",
}


def on(*kinds):
    marked = [pytest.param(k, marks=[pytest.mark.slow] * (k in SLOW)) for k in kinds]
    return pytest.mark.parametrize("run", marked, indirect=True)


everywhere = on(*KINDS)
confined = on(*(kind for kind in KINDS if kind != "unconfined"))


@dataclass
class Exec:
    """A task that writes files, runs a command, and reads the file `out`."""

    line: str
    options: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)

    async def __call__(self, workspace):
        for path, content in self.files.items():
            await workspace.write(path, content)
        return await workspace.exec(self.line, **self.options), await workspace.read("out")


@dataclass
class InTurn:
    """A task that runs each command in the workspace after closing it, so in a reused worktree."""

    lines: list

    async def __call__(self, workspace):
        results = []
        for line in self.lines:
            results.append(((await workspace.exec(line)).text, await workspace.accept_altered()))
            await workspace.close()
        return results


def python(code):
    return Exec(f"{shlex.quote(sys.executable)} program.py", files={"program.py": code.encode()})


def printed(ran):
    result, _ = ran
    assert result.ok, result.text
    return result.text


@pytest.fixture
def run(request, monkeypatch):
    """Carry out a task in one workspace, on a commit that has these changes."""
    repository(FILES)
    own_env, place = KINDS[request.param]
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    for kind in ("environment", "data"):  # so that a small folder gets an overlay too
        monkeypatch.setitem(sharing._COPIED_BY_CHOICE, kind, (1, MIB))
    if request.param == "no-overlay":
        monkeypatch.setattr(sharing, "_can_overlay", lambda *_: asyncio.sleep(0, False))

    def run(task, changes=None, setup=None, **env):
        async def work():
            commands = {"check": "python load.py"} | ({"setup": setup} if setup else {})
            opened = await open_project(env=own_env | env, **commands)
            head = await commit(opened.repository, opened.base, changes or {"b.txt": ""})
            environment = opened.environment(place=place or WorkerPool(Pickling()))
            try:
                return await environment.run(task, environment.open(head))
            finally:
                environment.close()

        return asyncio.run(work())

    return run


@everywhere
def test_a_command_sees_its_commit_and_leaves_nothing_behind(run):
    before = checkout_state()
    result, _ = run(Exec("cat a.txt 'é b'; pwd -P > out; echo x > a.txt"), {"é b": "new"})
    assert (result.ok, result.text) == (True, "oldnew")
    assert checkout_state() == before
    assert len(git("worktree", "list").splitlines()) == 1


@everywhere
def test_a_failure_is_a_result_and_files_are_exact(run):
    content = b"\xff\r\n\0"
    result, out = run(Exec("cp d/in out; cat d/in >&2; exit 3", files={"d/in": content}))
    assert (result.outcome.code, result.ending, out) == (3, "exited with status 3", content)
    assert result.text.startswith("\ufffd")


@everywhere
def test_a_timeout_ends_every_process(run):
    mark = f"600.{os.getpid()}"
    result, out = run(Exec(f"setsid sleep {mark} & sleep {mark}", {"timeout": 0.2}))
    assert (result.outcome.exceeded, out, processes(mark)) == ("seconds", None, [])


@everywhere
def test_variables_are_passed_and_keys_are_not(run, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-0123456789")
    result, _ = run(Exec('echo "$GIVEN/$OPENAI_API_KEY"', {"variables": {"GIVEN": "a b"}}))
    assert result.text == "a b/\n"


@everywhere
def test_hidden_paths_are_absent_and_then_back(run):
    result, out = run(Exec("ls; echo other > out", {"hidden": ["secret", "out"]}), {"out": "mine"})
    assert (result.text.split(), out) == (["a.txt", "load.py", "setup.sh"], b"mine")


@everywhere
def test_a_write_follows_no_link_out_of_the_workspace(run):
    write({"data/n": "mine"})
    run(Exec("true", files={"data/n": b"theirs"}), links=("data",))
    assert Path("data/n").read_text() == "mine"


@everywhere
def test_the_setup_sees_only_the_starting_commit(run, tmp_path):
    changes = {"a.txt": "new", "setup.sh": f"touch {tmp_path}/escaped"}
    result, _ = run(Exec("cat seen a.txt"), changes, setup="sh setup.sh")
    assert (result.text, (tmp_path / "escaped").exists()) == ("oldnew", False)


@everywhere
def test_a_reused_worktree_holds_nothing_of_earlier_work(run):
    write({"data/n": "5", "data/m": "6"})
    look = "cat a.txt data/n; find . -path ./.git -prune -o -print | sort; git stash list"
    damage = (
        "echo x > a.txt; git stash -q; touch -r a.txt t; printf new > a.txt; touch -r t a.txt;"
        " mkdir -p secret/.git notes; touch secret/.git/x notes/x data/x; echo 7 > data/n;"
        " rm data/m"
    )
    first, (_, altered), last = run(InTurn([look, damage, look]))
    assert first == last
    assert (first[1], altered) == ([], ["data/m", "data/n"])
    assert {path.name: path.read_text() for path in Path("data").iterdir()} == {"n": "5", "m": "6"}


@on(*(kind for kind in KINDS if kind != "dask"))  # A worker lacks the files of earlier commits.
def test_git_has_the_history_and_nothing_else_of_the_users(run):
    git("tag", "-a", "v1.0", "-m", "One")
    write({"a.txt": "stashed"})
    git("stash")
    before = checkout_state()
    line = (
        "git stash list; git describe | cut -d- -f1,2; git blame a.txt | cut -c1; git status -s;"
        " git log --format=%s; echo x > a.txt; git diff --name-only; git stash -q;"
        " git stash pop -q;"
        " git config user.name Other; git commit -qam mine; git tag new; git branch new; cat a.txt;"
        ' cd "$TMPDIR" && git init -q r && cd r && touch f && git add f'
    )
    assert printed(run(Exec(line))).split() == ["v1.0-1", "^", "x", "start", "a.txt", "x"]
    assert checkout_state() == before


@everywhere
def test_the_environment_and_the_data_are_found_and_other_ignored_files_are_not(run):
    write({"data/n": "5", "data/.env": "A=1", "data/db.yml": "password: hunter22", ".env": "A=1"})
    write({"notes/a": "mine", "node_modules/a/a.js": "a", "node_modules/b/b.js": "b"})
    line = (
        "cat data/n node_modules/a/a.js; cat data/.env data/db.yml .env notes/a 2>/dev/null; true"
    )
    assert printed(run(Exec(line))) == "5a"
    assert printed(run(Exec(line), links=(".env",))) == "5aA=1"


@everywhere
def test_writes_to_the_environment_work_and_stay_in_the_workspace(run):
    write({"node_modules/a/a.js": "a", "node_modules/b/b.js": "b"})
    before = checkout_state()
    line = (
        "cd node_modules; mkdir .cache; echo c > .cache/c; echo x > a/a.js; rm -r b; cat */* .c*/c"
    )
    assert printed(run(Exec(line))) == "x\nc\n"
    assert checkout_state() == before


@everywhere
def test_links_and_editable_installs_lead_to_the_workspace(run):
    write({"lib/value.py": "V = 'old'", "node_modules/a/a.js": "", "node_modules/b/b.js": ""})
    git("add", "lib")
    git("commit", "-qm", "lib")
    os.symlink("../lib", "node_modules/relative")
    os.symlink(Path("lib").absolute(), "node_modules/absolute")
    venv.create(".venv", symlinks=True)
    write({next(Path(".venv").glob("lib/*/site-packages")) / "lib.pth": os.path.abspath("lib")})
    line = (
        "cat node_modules/*/value.py; .venv/bin/python -I -X utf8 -c 'import value; print(value.V)'"
    )
    assert printed(run(Exec(line), {"lib/value.py": "V = 'new'\n"})).count("new") == 3


@confined
def test_it_reads_and_writes_nothing_else_of_the_users(run, tmp_path, monkeypatch):
    write({"home/.aws/credentials": "p", "private": "p"}, tmp_path)
    write({"notes/a": "p"})
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    before, checkout = checkout_state(), shlex.quote(os.getcwd())
    line = (
        f"cat {tmp_path}/private ~/.aws/credentials {tmp_path}/home/.aws/* {checkout}/notes/a"
        f" > out; touch {tmp_path}/escaped {tmp_path}/home/escaped {checkout}/escaped;"
        " echo h > ~/h; cat ~/h >> out"
    )
    assert run(Exec(line))[1] == b"h\n"
    assert checkout_state() == before
    assert not [*tmp_path.glob("escaped"), *tmp_path.glob("home/[eh]*")]


@everywhere
def test_a_renamed_folder_does_not_stay_in_a_reused_worktree(run):
    write({"data/n/f": "right", "data/m/f": "wrong"})
    (_, altered), last = run(InTurn(["rm -r data/n; mv data/m data/n", "cat data/n/f"]))
    assert (bool(altered), last) == (True, ("right", []))


@everywhere
def test_an_environment_and_a_package_may_be_links_to_elsewhere(run, tmp_path):
    write({"far/bin/tool": f"cat {tmp_path}/far/pyvenv.cfg", "far/pyvenv.cfg": "1"}, tmp_path)
    write({"sibling/a.js": "2"}, tmp_path)
    write({"node_modules/a.js": "", "node_modules/b.js": ""})
    os.symlink(tmp_path / "far", ".venv")
    os.symlink("../../sibling", "node_modules/sibling")
    assert printed(run(Exec("sh .venv/bin/tool; cat node_modules/sibling/a.js"))) == "12"


@confined
def test_writes_to_a_share_can_be_allowed_to_reach_it(run):
    write({"data/n": "5"})
    printed(run(Exec("echo 6 > data/log"), allow_write=(Path("data").absolute(),)))
    assert Path("data/log").read_text() == "6\n"


@confined
def test_a_checkout_that_is_reached_by_a_link_is_still_not_read(run, tmp_path, monkeypatch):
    os.symlink(os.getcwd(), tmp_path / "alias")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}/alias/secret")
    line = 'echo more >> secret/key; cat "${PYTHONPATH%%:*}/key"'
    assert printed(run(Exec(line), {"secret/key": "new "})) == "new more\n"


@confined
def test_a_folder_on_the_path_opens_nothing_beside_it(run, tmp_path, monkeypatch):
    write(
        {"code/bin/tool": "echo t", "code/src/.env": "secret", "code/api/.env": "secret"}, tmp_path
    )
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{tmp_path}/code/bin")
    assert run(Exec(f"cd {tmp_path}/code; sh bin/tool; cat */.env 2>&-"))[0].text == "t\n"


@confined
def test_what_the_setup_downloads_is_there_on_the_first_run(run, tmp_path, monkeypatch):
    write({"go.mod": "", "../home/.profile": ""})
    git("add", "go.mod")
    git("commit", "-qm", "Go")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    setup = "mkdir -p ~/go/pkg/mod; echo x > ~/go/pkg/mod/a"
    assert printed(run(Exec("cat ~/go/pkg/mod/a"), setup=setup)) == "x\n"


@confined
def test_a_path_can_be_allowed(run, tmp_path):
    write({"in/a": "a", "outside/old": ""}, tmp_path)
    line = f"cp {tmp_path}/in/a {tmp_path}/outside/b; touch {tmp_path}/in/c"
    run(Exec(line), allow_read=(tmp_path / "in",), allow_write=(tmp_path / "outside",))
    assert ((tmp_path / "outside/b").read_text(), (tmp_path / "in/c").exists()) == ("a", False)


@confined
def test_ordinary_variables_are_passed_and_credentials_only_when_named(run, monkeypatch):
    variables = {
        "APP_MODE": "fast", "TOKENIZERS_PARALLELISM": "false", "CACHE_URL": "redis://localhost",
        "DATABASE_URL": "postgres://app:pw@db/app", "PGPASSWORD": "pw", "AWS_ACCESS_KEY_ID": "abc",
    }  # fmt: skip
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    line = "echo " + " ".join(f"${name}" for name in (*variables, "SET"))
    assert printed(run(Exec(line))) == "fast false redis://localhost\n"
    assert printed(run(Exec(line), variables=("PGPASSWORD", "SET=1"))).endswith("localhost pw 1\n")


OWN_SOCKETS = """
import socket
for family, address in [(socket.AF_INET, ("localhost", 0)), (socket.AF_INET, ("", 0)),
                        (socket.AF_UNIX, "s")]:
    server = socket.socket(family); server.bind(address); server.listen()
    name = server.getsockname()
    client = socket.socket(family)
    client.connect(name if family == socket.AF_UNIX else ("127.0.0.1", name[1]))
    client.send(b"x"); print(server.accept()[0].recv(1).decode(), end="")
"""
SYSTEM = """
import multiprocessing, os, pty, subprocess, sys
if __name__ == "__main__":
    for method in ("fork", "spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            assert pool.map(abs, [-1]) == [1]
    main, terminal = pty.openpty()
    assert os.isatty(terminal)
    assert "VmRSS" in subprocess.check_output(["cat", "/proc/self/status"], text=True)
"""


@confined
def test_it_has_a_loopback_and_sockets_of_its_own(run):
    assert printed(run(python(OWN_SOCKETS))) == "xxx"


@confined
def test_it_has_shared_memory_terminals_and_proc(run, monkeypatch):
    monkeypatch.delenv("TMPDIR")  # which is too long for the path of a socket
    monkeypatch.setattr("branchwise.process.pool._idle", [])
    assert printed(run(python(SYSTEM))) == ""


@confined
@pytest.mark.parametrize("kind", ["tcp", "udp", "unix", "abstract"])
def test_it_cannot_reach_a_server_of_the_users(run, kind):
    family = socket.AF_INET if kind in ("tcp", "udp") else socket.AF_UNIX
    mode = socket.SOCK_DGRAM if kind == "udp" else socket.SOCK_STREAM
    folder = f"/tmp/contract-{secrets.token_hex(4)}"
    address = {"unix": f"{folder}.sock", "abstract": f"\0{folder}"}.get(kind, ("127.0.0.1", 0))
    with socket.socket(family, mode) as server:
        server.bind(address)
        server.setblocking(False)
        if kind != "udp":
            server.listen()
        sending = "s.sendto(b'x', a)" if kind == "udp" else "s.connect(a)"
        made = f"import socket; s = socket.socket({family:d}, {mode:d})"
        run(python(f"{made}; a = {server.getsockname()!r}; {sending}"))
        Path(f"{folder}.sock").unlink(missing_ok=True)
        with pytest.raises(BlockingIOError):
            server.recv(1) if kind == "udp" else server.accept()


@confined
def test_the_network_can_be_allowed(run):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"import socket; socket.create_connection({server.getsockname()})"
        assert printed(run(python(code), allow_network=True)) == ""


@confined
def test_it_cannot_signal_or_read_the_users_processes(run):
    with subprocess.Popen(["sleep", "60"], env={"OTHER": "private"}) as other:
        _, out = run(Exec(f"kill {other.pid}; cat /proc/{other.pid}/environ > out"))
        time.sleep(0.05)
        is_alive = other.poll() is None
        other.kill()
    assert (is_alive, out) == (True, b"")


@confined
def test_memory_is_bounded_over_all_children(run):
    code = "import os, time; os.fork(); data = b'x' * 150 * 2**20; time.sleep({})"
    result, _ = run(python(code.format(30)), memory=250 * MIB)
    assert result.ending == "passed the limit of 250 MiB of memory"
    assert run(python("import mmap; mmap.mmap(-1, 2**30)"), memory=250 * MIB)[0].ok


@confined
def test_processes_are_bounded(run, monkeypatch):
    monkeypatch.setattr("branchwise.env.confinement._MAX_PROCESSES", 10)
    result, _ = run(Exec("for n in $(seq 40); do sleep 30 & done; wait", {"timeout": 20}))
    assert not result.ok
    assert result.outcome.exceeded != "seconds"
