"""Each limit stops a program that succeeds when the limit is off."""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import venv
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest
from projects import improving, project
from scripted import fenced
from support import ASSERTS, COMMAND, RIGHT, ROOT, cli, processes, started, until, write

from branchwise.engine.tasks import block_on
from branchwise.env.sandbox.python import LIMITS, PythonSandbox
from branchwise.process import linux
from branchwise.process.command import MIB, Limits
from branchwise.process.limits import Watch

in_each_sandbox = pytest.mark.parametrize("sandbox", ["bubblewrap", "landlock"])


def run(code, sandbox="auto", **options):
    python = PythonSandbox(sandbox=sandbox, **options)
    return block_on(python.run(["program.py"], {"program.py": code.encode()}))


@pytest.mark.parametrize(
    ("limit", "value", "code"),
    [
        ("seconds", 0.3, "import time; time.sleep(1)"),
        ("seconds", 0.3, "import time\nwhile time.process_time() < 1: pass"),
        ("memory", 100 * MIB, "data = b'x' * 200 * 2**20"),
        (
            "memory",
            100 * MIB,
            (
                "import mmap, time\nm = mmap.mmap(-1, 2**28)\nfor i in range(0, 2**28, 4096): m[i]"
                " = 1\ntime.sleep(1)"
            ),
        ),
        (
            "processes",
            4,
            "import subprocess\nall = [subprocess.Popen(['sleep', '9']) for _ in range(6)]",
        ),
        ("file_size", MIB, "with open('f', 'wb') as f: f.write(bytes(2**21))"),
        (
            "scratch",
            MIB,
            "import time\nfor n in range(9): open(str(n), 'wb').write(b'x' * 2**18)\ntime.sleep(1)",
        ),
        ("output", MIB, "print('x' * 2**21)"),
    ],
)
@in_each_sandbox
def test_limits(limit, value, code, sandbox):
    assert not run(code, sandbox, limits=replace(LIMITS, **{limit: value})).ok
    assert run(code, sandbox, limits=replace(LIMITS, **{limit: None})).ok


@in_each_sandbox
def test_the_limit_on_processes_is_exact(sandbox):
    code = """
import subprocess, threading, time
for _ in range(8):
    subprocess.run("true")
    threading.Thread(target=time.sleep, args=[9], daemon=True).start()
for count in range(1, 8):
    print(count, flush=True)
    subprocess.Popen(["sleep", "9"])
"""
    outcome = run(code, sandbox, limits=replace(LIMITS, processes=4))
    assert (outcome.stdout_text.split()[-1], outcome.exceeded) == ("4", None)
    assert "BlockingIOError" in outcome.stderr_text


@pytest.mark.parametrize(
    "code",
    [
        "open(FILE).read()",
        "os.listdir(os.path.dirname(FILE))",
        "open(FILE, 'a').write('x')",
        "open(FILE + '2', 'w')",
        "os.truncate(FILE, 0)",
        "os.remove(FILE)",
        "os.rename(FILE, FILE + '2')",
        "os.chmod(FILE, 0o777)",
        "os.symlink(FILE, 'link'); os.chmod('link', 0o777)",
        "os.symlink(FILE, 'link'); open('link').read()",
        "os.utime(FILE, (0, 0))",
        "subprocess.run(['cat', FILE], check=True)",
        "open(f'/proc/{OTHER}/environ').read()",
        "os.kill(OTHER, 15)",
        "resource.prlimit(OTHER, resource.RLIMIT_NOFILE, (9, 9))",
        "os.setpriority(os.PRIO_PROCESS, OTHER, 19)",
    ],
)
@in_each_sandbox
def test_the_users_files_and_processes(code, sandbox):
    file = Path("private.txt").absolute()
    write({file: "secret"})
    before = file.stat()
    with subprocess.Popen(["sleep", "60"]) as other:
        program = (
            f"import os, resource, subprocess\nFILE, OTHER = {str(file)!r}, {other.pid}\n{code}"
        )
        try:
            refusal = "Permission" if sandbox == "landlock" else "No such (file|process)|Read-only"
            assert re.search(refusal, run(program, sandbox).output)
            assert (file.stat(), other.poll()) == (before, None)
            assert run(program, "none").ok
        finally:
            other.kill()


@pytest.mark.parametrize("kind", ["SOCK_STREAM", "SOCK_DGRAM"])
@pytest.mark.parametrize("family", ["AF_INET", "AF_UNIX"])
@in_each_sandbox
def test_no_network(family, kind, sandbox):
    with socket.socket(getattr(socket, family), getattr(socket, kind)) as listener:
        listener.bind(("127.0.0.1", 0) if family == "AF_INET" else f"\0branchwise-{os.getpid()}")
        if kind == "SOCK_STREAM":
            listener.listen()
        code = (
            f"from socket import *\ns = socket({family},"
            f" {kind})\ns.connect({listener.getsockname()!r})\ns.send(b'x')\ns.send(b'x')"
        )
        assert re.search("ConnectionRefused|Permission", run(code, sandbox).output)
        assert run(code, "none").ok


@in_each_sandbox
def test_no_sending_through_a_socket_pair(sandbox):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(f"\0branchwise-{os.getpid()}")
        code = (
            "from socket import *\nsocketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b'x',"
            f" {listener.getsockname()!r})"
        )
        assert re.search("ConnectionRefused|Permission", run(code, sandbox).output)
        assert run(code, "none").ok


@in_each_sandbox
def test_none_of_the_users_environment(monkeypatch, sandbox):
    monkeypatch.setenv("MY_SECRET", "1")
    code = "import os; os.environ['MY_SECRET']"
    assert "KeyError" in run(code, sandbox).output
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@in_each_sandbox
def test_ordinary_programs_work(sandbox):
    outcome = run(
        "import asyncio, os, pathlib, shutil, sqlite3, subprocess, sys, tempfile, threading,"
        " numpy\nasyncio.run(asyncio.sleep(0));"
        " threading.Thread(target=print).start()\npathlib.Path('a').touch(); shutil.copy2('a',"
        " 'b'); os.chmod('b', 0o700)\nassert os.stat('b').st_mode & 0o777 =="
        " 0o700\ntempfile.NamedTemporaryFile().close(); sqlite3.connect('db').execute('create table"
        " t(a)')\nsubprocess.run([sys.executable, '-c', 'pass'], check=True)\nchild ="
        " subprocess.Popen(['sleep', '9']); child.terminate(); assert child.wait() == -15\n"
        "import multiprocessing; assert multiprocessing.Pool(1).map(abs, [-1]) == [1]",
        sandbox,
    )
    assert outcome.ok, outcome.output


@pytest.mark.slow
def test_it_imports_what_its_python_has_installed(serve):
    venv.create("env", symlinks=True)
    write({next(Path("env").glob("lib/*/site-packages")) / "only_here.py": "TWO = 2"})
    write({"test_it.py": "from solution import double\ndef test_it(): assert double(2) == 4"})
    server = serve(fenced("from only_here import TWO\ndef double(x): return x * TWO"))
    command = ["solve", "Double.", "--tests", "test_it.py", *server.flags, "--budget-nodes", 1]
    cli(*command, "--python", "env/bin/python")  # which has no pytest of its own
    cli(*command, code=1)


DAEMON = (
    "import os, subprocess, time\nif not os.fork():\n os.setsid(); subprocess.Popen(['sleep',"
    " '{}']); os._exit(0)\nos.wait()\n"
)


@pytest.mark.parametrize("sandbox", ["bubblewrap", "landlock", "none"])
def test_nothing_outlives_a_program(sandbox):
    mark = f"600.{os.getpid()}1"
    assert run(DAEMON.format(mark), sandbox).ok
    assert processes(mark) == []


@in_each_sandbox
def test_nothing_outlives_a_kill_of_branchwise(serve, tmp_path, sandbox):
    mark = f"600.{os.getpid()}2"
    write({"tests.py": ASSERTS})
    server = serve(fenced(DAEMON.format(mark) + "time.sleep(600)"))
    with started(
        "solve",
        "Double.",
        "--tests",
        "tests.py",
        "--timeout",
        600,
        "--sandbox",
        sandbox,
        *server.flags,
    ) as process:
        until(lambda: processes(mark))
        process.kill()
    until(lambda: not processes(mark) and not list((tmp_path / "temp").iterdir()))


def test_waiting_for_a_core_is_no_timeout():
    """The program gets a seventh of one core, and needs 0.4 s of its 1 s."""
    core = min(os.sched_getaffinity(0))
    pin = f"import os, time; os.sched_setaffinity(0, [{core}])\n"
    hogs = [
        subprocess.Popen([sys.executable, "-c", pin + "while True: pass"], start_new_session=True)
        for _ in range(6)
    ]
    try:
        outcome = run(
            pin + "while time.process_time() < 0.4: pass", limits=replace(LIMITS, seconds=1)
        )
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()
    assert outcome.ok


def test_the_wait_for_a_core_still_counts_while_the_program_ends(monkeypatch):
    tree = Mock(members=lambda: [1])
    watch = Watch(Limits(seconds=1), tree, "", 0, patient=True)
    monkeypatch.setattr(linux, "core_times", lambda pid: [(0.4, 2.4)])
    assert watch.exceeded(2.8) is None
    tree.members = list  # Only the sandbox is left, and not for long.
    assert (watch.exceeded(2.9), watch.exceeded(3.5)) == (None, "seconds")


AS_ANOTHER_USER = """
import asyncio, os
from branchwise.env.sandbox import choice
from branchwise.env.sandbox.python import PythonSandbox
code = f'''import multiprocessing, os, socket
open("f", "w"); os.chmod("f", 0); os.openpty(); multiprocessing.Lock()
server = socket.create_server(("", 0)); socket.create_connection(server.getsockname())
print(os.getuid()); open("{os.getcwd()}/mine.txt")'''
for sandbox in ("auto", "none"):
    ran = asyncio.run(PythonSandbox(sandbox=sandbox).run(["-c", code], {}))
    print(asyncio.run(choice.chosen(sandbox)).name, ran.stdout_text.strip(), ran.ok)
"""


def test_with_no_bwrap_and_no_root_it_falls_back_to_landlock():
    if subprocess.run(
        ["/usr/bin/env", "-i", "/usr/bin/python3", "-c", "import tomllib"]
    ).returncode:
        pytest.skip("needs a system Python, which other users can run")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        import landlock
        import psutil
        import pyseccomp

        for package in (
            ROOT / "src/branchwise",
            Path(psutil.__file__).parent,
            Path(landlock.__file__).parent,
        ):
            shutil.copytree(package, Path(folder, package.name))
        shutil.copy(pyseccomp.__file__, folder)
        write({"mine.txt": "secret", "program.py": AS_ANOTHER_USER}, folder)
        os.chmod(folder, 0o755)
        user = os.getuid() or 65534
        options = {"user": user, "group": os.getgid() or user, "cwd": folder, "env": {"PATH": ""}}
        done = subprocess.run(
            ["/usr/bin/python3", "program.py"], capture_output=True, text=True, **options
        )
    assert done.stdout == f"landlock {user} False\nnone {user} True\n", done.stderr


@pytest.mark.slow
def test_with_neither_sandbox_it_says_what_each_lacks_and_explains_unconfined(serve):
    def with_neither():
        import errno

        import pyseccomp

        new_user = pyseccomp.Arg(0, pyseccomp.MASKED_EQ, 0x10000000, 0x10000000)
        rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
        rules.add_rule(pyseccomp.ERRNO(errno.ENOSYS), "landlock_create_ruleset")
        rules.add_rule(pyseccomp.ERRNO(errno.EPERM), "clone", new_user)
        rules.load()

    write({"tests.py": ASSERTS})
    server = serve(RIGHT)
    command = ["solve", "Double.", "--tests", "tests.py", *server.flags]
    message = cli(*command, code=2, preexec_fn=with_neither).stderr
    assert all(part in message for part in ("user namespaces", "Linux 5.13", "--unconfined"))
    assert server.requests == []
    cli(*command, "--unconfined", preexec_fn=with_neither)
    cli(*command, env=os.environ | {"BRANCHWISE_UNCONFINED": "1"}, preexec_fn=with_neither)


# Runs a command as WSL2 does with mirrored networking: under a filter whose listener stays open.
UNDER_A_LISTENER = """
import subprocess, sys, pyseccomp
rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
rules.add_rule(pyseccomp.NOTIFY, "acct")
rules.load()
sys.exit(subprocess.call(sys.argv[1:]))
"""


def under_a_listener(*argv):
    argv = [sys.executable, "-c", UNDER_A_LISTENER, *map(str, argv)]
    return subprocess.run(argv, capture_output=True, text=True)


@pytest.mark.parametrize(
    "command", [["solve", "Double.", "--tests", "tests.py"], improving(agent=None)]
)
def test_under_another_seccomp_listener_landlock_names_that_cause(command, serve):
    project(**{"tests.py": ASSERTS})
    server = serve(RIGHT)
    done = under_a_listener(*COMMAND, *command, "--sandbox", "landlock", *server.flags)
    assert (done.returncode, server.requests) == (2, [])
    assert all(p in done.stderr for p in ("seccomp listener", "networkingMode=nat", "--unconfined"))
    assert not any(part in done.stderr for part in ("Linux 5.13", "preexec_fn", "Traceback"))


FORKS_TOO_OFTEN = """
import asyncio, dataclasses
from branchwise.env.sandbox.python import LIMITS, PythonSandbox
python = PythonSandbox(sandbox="bubblewrap", limits=dataclasses.replace(LIMITS, processes=4))
code = "import os; os.system('for n in $(seq 20); do sleep 9 & done; wait')"
print(asyncio.run(python.run(["-c", code], {})).exceeded)
"""


@pytest.mark.bubblewrap
def test_where_bubblewrap_cannot_count_forks_it_still_bounds_processes():
    assert under_a_listener(sys.executable, "-c", FORKS_TOO_OFTEN).stdout == "processes\n"
    write({"pyseccomp.py": "raise RuntimeError('No libseccomp')", "a.py": FORKS_TOO_OFTEN})
    assert subprocess.check_output([sys.executable, "a.py"]) == b"processes\n"
