"""What Landlock's supervisor decides, on today's kernel, on older ones, and as in Docker."""

import contextlib
import ctypes
import errno
import os
import pty
import shutil
import socket
import subprocess
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest
from machines import MACHINES
from support import write

from branchwise.engine.tasks import block_on
from branchwise.env import toolchains
from branchwise.env.sandbox import landlock
from branchwise.env.sandbox.base import Access
from branchwise.process import pool
from branchwise.process.command import Command, Limits

PYTHON = [sys.prefix, sys.base_prefix]
PRELUDE = """
import ctypes, errno, os, signal, socket, subprocess, sys, threading, time
from socket import AF_INET, AF_INET6, AF_UNIX, SOCK_DGRAM, SOCK_STREAM
libc = ctypes.CDLL(None, use_errno=True)
def fails(names, function, *arguments):
    try:
        function(*arguments)
    except OSError as error:
        assert errno.errorcode[error.errno] in names, (function, arguments, error)
    else:
        raise AssertionError(f"{function} worked on {arguments}")
def sh(line):
    return subprocess.check_output(line, shell=True, text=True)
"""
_supervisors = {machine: [] for machine in MACHINES}
on_each_machine = pytest.mark.parametrize("run", MACHINES, indirect=True)


@pytest.fixture
def run(request, monkeypatch):
    """Run Python code that must succeed. Capital names are its constants; others, its access."""
    machine, own_python = getattr(request, "param", "landlock"), pool.own_python

    def imitating(module, function):
        *python, start = own_python(module, function)
        imitate = f"import machines; machines.imitate({machine!r}); from {module}"
        return [*python, start.replace(f"from {module}", imitate)]

    monkeypatch.setattr(pool, "own_python", imitating)
    monkeypatch.setattr(pool, "_idle", _supervisors[machine])
    monkeypatch.delenv("TMPDIR")  # since a supervisor outlasts the test

    def run(code, readable=(), **given):
        constants = "".join(f"{n} = {given.pop(n)!r}\n" for n in [*given] if n.isupper())
        argv = [sys.executable, "-S", "-c", PRELUDE + constants + textwrap.dedent(code)]
        limits = Limits(60, is_exact=False)
        command = Command(argv, {"PATH": os.defpath}, stdin=b"in", files={}, limits=limits)
        access = Access([*PYTHON, *readable], **given)
        outcome = block_on(pool.run(landlock.Landlock().confined(command, access)))
        assert outcome.ok, outcome.output
        return outcome.stdout_text

    return run


def has_ipv6():
    with contextlib.suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        return True
    return False


@on_each_machine
def test_its_own_servers_are_reached(run):
    routes = [("127.0.0.1", "localhost"), ("0.0.0.0", "127.0.0.2"), ("127.0.0.1", "0.0.0.0")]
    routes += [("::1", "::1"), ("::", "127.0.0.1"), ("127.0.0.1", "::ffff:127.0.0.1")] * has_ipv6()
    code = """
    def made(host, kind):
        return socket.socket(AF_INET6 if ":" in host else AF_INET, kind)
    for bound, asked in ROUTES:
        server, client = made(bound, SOCK_STREAM), made(asked, SOCK_STREAM)
        server.bind((bound, 0)); address = asked, server.getsockname()[1]
        fails("ECONNREFUSED", client.connect, address)
        server.listen(); client = made(asked, SOCK_STREAM); client.connect(address)
        client.sendmsg([b"x"]); assert server.accept()[0].recv(1) == b"x"
        server.close(); fails("ECONNREFUSED", made(asked, SOCK_STREAM).connect, address)
        server, client = made(bound, SOCK_DGRAM), made(asked, SOCK_DGRAM)
        server.bind((bound, 0)); address = asked, server.getsockname()[1]
        client.sendmsg([b"y"], [], 0, address); server.sendto(*server.recvfrom(1))
        assert client.recv(1) == b"y"
        server.close(); client.connect(address); client.send(b"z")
        fails("ECONNREFUSED", client.recv, 1)
    for name in ("relative", os.path.abspath("s"), f"\\0own-{os.getpid()}\\0"):
        server = socket.socket(AF_UNIX); server.bind(name); server.listen()
        if not (child := os.fork()):
            server.close(); socket.socket(AF_UNIX).connect(name); os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        server = socket.socket(AF_UNIX, SOCK_DGRAM); server.bind(name + "2")
        socket.socket(AF_UNIX, SOCK_DGRAM).sendto(b"x", name + "2"); server.recv(1)
    fails("ENOENT", socket.socket(AF_UNIX).connect, "missing")
    assert "lo" in dict(socket.if_nameindex()).values()
    fails("EAFNOSUPPORT", socket.socket, socket.AF_PACKET)
    fails("EPERM", socket.socket, AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP)
    """
    run(code, ROUTES=routes)


@on_each_machine
def test_the_users_servers_are_reached_only_if_given(run):
    with contextlib.ExitStack() as stack:
        servers = {}
        for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
            for address in (("127.0.0.1", 0), f"s{kind:d}", f"\0user-{os.getpid()}"):
                family = socket.AF_UNIX if isinstance(address, str) else socket.AF_INET
                server = stack.enter_context(socket.socket(family, kind))
                server.bind(address)
                server.setblocking(False)
                if kind == socket.SOCK_STREAM:
                    server.listen()
                servers[int(family), int(kind), server.getsockname()] = server
        refused = """
        os.symlink(HERE + "/s1", "link")
        fails("EACCES", socket.socket(AF_UNIX).connect, "link")
        os.chdir(HERE)
        for family, kind, address in SERVERS:
            client, errors = socket.socket(family, kind), "ECONNREFUSED EACCES EPERM"
            fails(errors, client.connect, address)
            if kind == SOCK_DGRAM:
                fails(errors, client.sendto, b"x", address)
                fails(errors, client.sendmsg, [b"x"], [], 0, address)
            else:
                fails("ENOTSUP", client.sendto, b"x", socket.MSG_FASTOPEN, address)
        """
        here, unix = os.getcwd(), [each for each in servers if each[0] == socket.AF_UNIX]
        run(refused, [here], HERE=here, SERVERS=[*servers])
        run(refused, [here], HERE=here, SERVERS=unix, network=True)
        for (_, kind, _), server in servers.items():
            with pytest.raises(BlockingIOError):
                server.accept() if kind == socket.SOCK_STREAM else server.recv(1)
        tcp = next(iter(servers))[2]
        code = "socket.create_connection(TCP); os.chdir(HERE); socket.socket(AF_UNIX).connect('s1')"
        run(code, [f"{here}/s1"], HERE=here, TCP=tcp, ports=[tcp[1]])
        run(code, HERE=here, TCP=tcp, network=True, writable=[here])


def test_a_second_thread_cannot_swap_the_address_of_a_connection(run):
    code = """
    own = socket.create_server(("127.0.0.1", 0), backlog=512)
    family = AF_INET.to_bytes(2, sys.byteorder)
    address = ctypes.create_string_buffer(family + b"..\\x7f\\0\\0\\1", 16)
    def swap():
        while True:
            for port in (own.getsockname()[1], PORT):
                ctypes.memmove(ctypes.byref(address, 2), port.to_bytes(2), 2)
    threading.Thread(target=swap, daemon=True).start()
    sys.setswitchinterval(1e-4)
    results = set()
    for _ in range(200):
        with socket.socket() as client:
            results.add(libc.connect(client.fileno(), address, 16))
    assert results == {0, -1}
    """
    with socket.create_server(("127.0.0.1", 0)) as server:
        run(code, PORT=server.getsockname()[1])
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_connection_that_must_wait_holds_no_other_call_up(run):
    code = """
    server = socket.socket(AF_UNIX); server.bind("s"); server.listen(0)
    socket.socket(AF_UNIX).connect("s")
    done = []
    waiting = threading.Thread(target=lambda: done.append(socket.socket(AF_UNIX).connect("s")))
    waiting.start(); time.sleep(0.05)
    os.chmod(".", 0o700)
    assert not done
    server.accept(); waiting.join()
    assert done
    """
    run(code)


IN_A_NETWORK_OF_ITS_OWN = """
import asyncio, socket, subprocess, sys, threading
from branchwise.env.sandbox.base import Access
from branchwise.env.sandbox.landlock import Landlock
from branchwise.process import pool
from branchwise.process.command import Command

subprocess.run("ip link set lo up && ip link add v0 type veth peer name v1 && ip link set v1 up"
               " && ip address add 10.9.9.9/24 dev v0 && ip link set v0 up", shell=True, check=True)
server = socket.create_server(("10.9.9.9", 80))
exposed = []
def visit():
    with socket.create_server(("127.0.0.1", 81)) as told, told.accept()[0]:
        exposed.append(socket.socket().connect_ex(("10.9.9.9", 8000)) == 0)
code = '''import socket
own = socket.create_server(("0.0.0.0", 8000)); socket.create_connection(("127.0.0.1", 81)).recv(1)
print(socket.socket().connect_ex(("10.9.9.9", 80)), end=" ")
print(socket.socket(type=socket.SOCK_DGRAM).connect_ex(("127.0.0.11", 53)), end=" ")'''
for network in (False, True):
    threading.Thread(target=visit, daemon=True).start()
    access = Access([sys.prefix, sys.base_prefix], network=network, ports=[81])
    command = Landlock().confined(Command([sys.executable, "-c", code], {}, files={}), access)
    print(asyncio.run(pool.run(command)).output, exposed.pop(), sep="")
"""


def test_other_addresses_and_dns_are_refused_and_its_servers_are_not_exposed():
    env = os.environ | {"PATH": f"{os.environ['PATH']}:/usr/sbin"}
    if subprocess.run("unshare -rn ip link add v0 type veth", shell=True, env=env).returncode:
        pytest.skip("needs a network namespace with a second interface")
    argv = ["unshare", "-rn", sys.executable, "-c", IN_A_NETWORK_OF_ITS_OWN]
    done = subprocess.run(argv, env=env, capture_output=True, text=True)
    assert done.stdout == f"{errno.ENETUNREACH} {errno.ECONNREFUSED} False\n0 0 True\n", done.stderr


@on_each_machine
def test_its_own_files_can_be_changed_in_every_way(run):
    code = """
    sh("mkdir -p a/b c && echo text > a/f && chmod 2750 a/b && ln -s f a/l && ln a/f c/hard")
    sh("touch -h -d @5 a/l a/f && cp -a a copy && tar cf t.tar a && tar xpf t.tar -C c")
    for top in ("copy", "c/a"):
        assert os.stat(f"{top}/b").st_mode & 0o7777 == 0o2750
        assert os.lstat(f"{top}/l").st_mtime == os.stat(f"{top}/f").st_mtime == 5
    os.rename("a/f", "c/moved"); os.rename("a/b/", "c/b"); os.truncate("c/moved", 2)
    assert open("c/hard").read() == "te"
    sh("mv t.tar a"); assert os.path.exists("a/t.tar")
    fails("ENOTEMPTY", os.rename, "a", "copy/../c")
    os.chown("c/moved", os.getuid(), os.getgid()); fails("EPERM", os.chown, "c/moved", 12345, -1)
    fails("ENOENT", os.chmod, "", 0o700); fails("EBADF", os.fchmod, 99, 0o700)
    memory = os.memfd_create("m"); os.ftruncate(memory, 9); os.fchmod(memory, 0o600)
    os.chmod(f"/dev/fd/{os.open('c/moved', os.O_PATH)}", 0o400)
    assert os.stat("c/moved").st_mode & 0o777 == 0o400
    assert libc.inotify_add_watch(libc.inotify_init(), b".", 0x100) == 1
    assert sh("cat /dev/stdin > /dev/stdout; head -c 5 /proc/self/status") == "inName:"
    """
    run(code)


@on_each_machine
def test_a_file_that_it_can_only_read_stays_as_it_is(run):
    write({"in/f": "mine"})
    file = os.path.abspath("in/f")
    before = os.stat(file)
    code = """
    os.symlink(FILE, "link"); opened, errors = os.open(FILE, os.O_PATH), "EPERM EACCES EXDEV"
    for target in (FILE, "link", f"/proc/self/fd/{opened}", os.open(FILE, os.O_RDONLY)):
        fails(errors, os.chmod, target, 0o777); fails(errors, os.utime, target)
        fails(errors, os.chown, target, -1, os.getgid())
    fails(errors, os.truncate, "link", 0)
    for flags in (os.O_RDWR, os.O_TRUNC, os.O_ACCMODE | os.O_TRUNC):
        fails(errors, os.open, FILE, flags)
    for move in (os.link, os.rename):
        fails(errors, move, FILE, "taken"); fails(errors, move, "link", FILE + "2")
    fails(errors, os.rename, "link", FILE); fails(errors, os.unlink, FILE)
    """
    run(code, [os.path.dirname(file)], FILE=file)
    assert (os.stat(file), os.listdir("in")) == (before, ["f"])


@on_each_machine
def test_shared_memory_and_terminals_are_its_own(run):
    libc, name = ctypes.CDLL(None), f"user-{os.getpid()}"
    with contextlib.ExitStack() as stack:
        write({name: "mine"}, "/dev/shm")
        stack.callback(os.unlink, f"/dev/shm/{name}")
        stack.callback(libc.shmctl, segment := libc.shmget(0, 4096, 0o600), 0, 0)
        for end in (ends := pty.openpty()):
            stack.callback(os.close, end)
        code = """
        import _multiprocessing, _posixshmem as shm
        os.umask(0o027); made = shm.shm_open(f"/{NAME}-own", os.O_CREAT | os.O_RDWR, 0o666)
        assert os.fstat(made).st_mode & 0o777 == 0o640
        os.write(made, b"x"); os.fchmod(made, 0o600)
        assert os.read(shm.shm_open(f"/{NAME}-own", os.O_RDONLY), 1) == b"x"
        _multiprocessing.SemLock(1, 1, 1, f"/{NAME}", False)
        for flags in (os.O_RDONLY, os.O_RDWR, os.O_RDWR | os.O_CREAT | os.O_TRUNC):
            fails("EACCES", shm.shm_open, f"/{NAME}", flags)
        fails("EACCES", shm.shm_unlink, f"/{NAME}")
        fails("EACCES EXDEV", os.link, f"/dev/shm/{NAME}", f"/dev/shm/{NAME}-link")
        main, terminal = os.openpty()
        os.write(os.open(os.ttyname(terminal), os.O_RDWR), b"t"); assert os.read(main, 1) == b"t"
        for flags in (os.O_RDONLY, os.O_RDWR | os.O_NOCTTY):
            fails("EACCES", os.open, TERMINAL, flags)
        assert libc.shmat(SEGMENT, 0, 0) == libc.shmctl(SEGMENT, 0, 0) == -1
        own = libc.shmget(0, 4096, 0o600); assert libc.shmat(own, 0, 0) != -1
        assert libc.semctl(libc.semget(0, 1, 0o600), 0, 16, 1) == 0
        print(own)
        """
        own = int(run(code, NAME=name, SEGMENT=segment, TERMINAL=os.ttyname(ends[1])))
        left = {path.name: path.read_text() for path in Path("/dev/shm").glob(f"*{name}*")}
        assert (left, libc.shmctl(own, 0, 0)) == ({name: "mine"}, -1)


def test_the_supervisor_keeps_no_descriptor_of_a_command(run):
    code = """
    socket.create_connection((server := socket.create_server(("", 0))).getsockname())
    os.openpty(); os.chmod(".", 0o700); print(os.getppid())
    """
    counts = {len(os.listdir(f"/proc/{int(run(code))}/fd")) for _ in range(3)}
    assert len(counts) == 1


@on_each_machine
def test_it_signals_and_schedules_only_its_own_processes(run):
    code = """
    fails("EPERM", os.kill, OTHER, 15); fails("EPERM", os.killpg, OTHER, 15)
    fails("EPERM", os.kill, os.getppid(), 0); fails("EPERM", os.sched_setaffinity, OTHER, [0])
    for name in ("environ", "mem"):
        fails("EACCES", open, f"/proc/{OTHER}/{name}")
    leader = subprocess.Popen("sleep 60 &", shell=True, start_new_session=True); leader.wait()
    os.killpg(leader.pid, 15)
    child = subprocess.Popen(["sleep", "60"]); os.setpriority(os.PRIO_PROCESS, child.pid, 19)
    child.terminate(); assert child.wait() == -15
    fails("ESRCH", os.kill, child.pid, 0)
    libc.prctl(4, 0, 0, 0, 0); os.chmod(".", 0o700)  # as Codex does, to keep debuggers out
    """
    with subprocess.Popen(["sleep", "60"], start_new_session=True) as other:
        try:
            run(code, OTHER=other.pid)
            assert other.poll() is None
        finally:
            other.kill()


@pytest.mark.parametrize("run", ["linux-5.13"], indirect=True)
def test_a_call_that_a_signal_restarts_is_carried_out_once(run):
    code = """
    os.mkdir("a"); open("f", "w").close()
    signal.signal(signal.SIGALRM, lambda *_: None); signal.siginterrupt(signal.SIGALRM, False)
    signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
    for _ in range(200):
        os.rename("f", "a/f"); os.rename("a/f", "f")
    signal.setitimer(signal.ITIMER_REAL, 0)
    """
    run(code)


TREE = {"top/f": "f", "top/app/key": "k", "top/app/data/n": "n", "top/app/data/.env": "e"}
SEES_ONLY_WHAT_IS_ALLOWED = """
    os.chdir(TOP)
    assert (open("f").read(), open("app/data/n").read()) == ("f", "n")
    assert sorted(os.listdir()) == ["app", "f"] and "n" in os.listdir("app/data")
    fails("EACCES", os.listdir, "app")
    for path in ("app/key", "app/data/.env"):
        fails("EACCES", open, path)
    for path in ("app/key", "app/new", "app/data/n"):
        fails("EACCES", open, path, "w")
"""


@pytest.mark.parametrize("around", ["top", "link", "/"])
def test_the_longer_path_decides(run, around):
    write(TREE)
    os.symlink("top", "link")
    top = os.path.abspath("top")
    code = SEES_ONLY_WHAT_IS_ALLOWED + "    fails('EACCES', open, 'f', 'w')"
    readable = [os.path.abspath(around), f"{top}/app/data"]
    run(code, readable, TOP=top, denied=[f"{top}/app", f"{top}/app/data/.env"])


@pytest.mark.parametrize("run", ["landlock", "linux-5.13"], indirect=True)
def test_a_writable_folder_may_have_a_denied_one_in_it(run):
    write(TREE)
    top = os.path.abspath("top")
    code = """
    sh("echo a > new && mkdir -p d/e && mv new d/e && ln -s d/e/new l && ln d/e/new hard")
    assert sh("cat l hard; ls d; echo b > /dev/stdout") == "a\\na\\ne\\nb\\n"
    sh("rm -r d l f")
    errors = "EACCES EXDEV"
    fails(errors, os.rename, "app", "moved"); fails(errors, os.link, "app/key", "key")
    fails(errors, os.rename, "hard", "app/key"); fails(errors, os.unlink, "app/key")
    os.symlink("app/key", "l"); fails(errors, open, "l"); fails(errors, os.mkdir, "app/d")
    """
    denied = [f"{top}/app", f"{top}/app/data/.env"]
    run(
        SEES_ONLY_WHAT_IS_ALLOWED + code,
        [f"{top}/app/data"],
        TOP=top,
        writable=[top],
        denied=denied,
    )
    assert (sorted(os.listdir(top)), Path(top, "app/key").read_text()) == (
        ["app", "hard", "l"],
        "k",
    )


def test_with_all_readable_it_still_writes_only_where_allowed(run):
    write({"mine": "m"})
    with contextlib.ExitStack() as stack:
        for end in (ends := pty.openpty()):
            stack.callback(os.close, end)
        code = """
        assert open(FILE).read() == "m" and "etc" in os.listdir("/")
        fails("EACCES", open, FILE, "a"); fails("EACCES", open, TERMINAL)
        open("own", "w")
        """
        run(code, ["/"], FILE=os.path.abspath("mine"), TERMINAL=os.ttyname(ends[1]))


def test_a_thread_can_be_named_as_cuda_does(run, monkeypatch):
    def with_a_gpu(module, function, imitating=pool.own_python):
        *python, start = imitating(module, function)
        card = "from branchwise.env.sandbox import base; base.gpus = lambda: ['/dev/nvidia0']"
        return [*python, start.replace("import machines", f"{card}; import machines")]

    monkeypatch.setattr(pool, "own_python", with_a_gpu)
    monkeypatch.setattr(pool, "_idle", [])
    code = """
    path, flags = f"/proc/self/task/{os.getpid()}/comm", os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    os.write(libc.open(path.encode(), flags, 0o666), b"cuda")
    assert open(path).read() == "cuda\\n"
    assert libc.open(b"/proc/self/oom_score_adj", flags, 0o666) == -1
    """
    run(code)


def test_a_kernel_that_hides_a_calls_arguments_is_named(monkeypatch):
    write({"scope": "3\n"})
    monkeypatch.setattr(landlock, "_PTRACE_SCOPE", Path("scope"))
    command = Command(["true"], {}, limits=Limits(is_exact=False))
    guard = landlock.Landlock().confined(command, Access()).guard
    with contextlib.ExitStack() as stack, pytest.raises(OSError, match="ptrace_scope is 3"):
        guard.prepare(command, "", stack)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cargo"), reason="needs cargo")
@pytest.mark.parametrize("run", ["linux-5.13"], indirect=True)
def test_cargo_compiles_and_tests_before_linux_5_19(run):
    rustc = subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip()
    code = """
    os.environ |= {"PATH": f"{RUST}/bin:{os.defpath}", "HOME": os.getcwd()}
    sh("cargo new -q --lib --vcs none a && cd a && cargo test -q --offline")
    """
    run(code, [rustc], RUST=rustc)


@pytest.mark.parametrize(
    ("settings", "is_harmless"),
    [
        ("[user]\nname = A\n[credential]\nhelper = store\n", True),
        ('[user]\nname = A\n[HTTP "https://a"]\nextraHeader = Authorization: Basic abc\n', False),
        ('[credential]\nhelper = "!echo password=hunter22"\n', False),
    ],
)
def test_gits_own_settings_are_readable_only_if_harmless(settings, is_harmless, monkeypatch):
    write({".gitconfig": settings})
    monkeypatch.setattr("pwd.getpwuid", lambda _: SimpleNamespace(pw_dir=os.getcwd()))
    assert (os.path.abspath(".gitconfig") in toolchains.harmless_git_settings()) == is_harmless


def test_java_is_led_to_the_scratch_folders_and_keeps_the_users_options():
    given = toolchains.scratch_variables({"JAVA_TOOL_OPTIONS": "-Da={b}"}, Path("/h é"), Path("/t"))
    assert given["JAVA_TOOL_OPTIONS"] == '-Duser.home="/h é" -Djava.io.tmpdir="/t" -Da={b}'
