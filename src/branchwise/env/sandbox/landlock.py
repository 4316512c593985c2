"""Confine a command with Landlock for files, and seccomp for what Landlock leaves open.

The command's supervisor process runs this code.
"""

import contextlib
import ctypes
import errno
import fcntl
import functools
import os
import socket
import struct
from dataclasses import dataclass, replace

import psutil

from branchwise.env.sandbox.base import Access, Sandbox, all_but, system_paths
from branchwise.process.command import Command, Guard
from branchwise.process.supervisor import descendants

LISTENER_TAKEN = "a parent process has a seccomp listener, and Linux allows only one"
_SYSTEM = (
    "/proc/self", "/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/sys/devices/system/cpu",
    "/dev/stdin", "/dev/random", "/dev/urandom", "/dev/zero",
)  # fmt: skip

_REFUSED = """
    socket connect bind ptrace process_vm_readv process_vm_writev process_madvise pidfd_getfd
    pidfd_send_signal bpf perf_event_open userfaultfd keyctl add_key request_key mount umount2
    pivot_root chroot unshare setns open_by_handle_at truncate shmget shmat shmctl semget semop
    semtimedop semctl msgget msgsnd msgrcv msgctl mq_open mq_unlink chown fchown lchown fchownat
    utime utimes futimesat ioprio_set inotify_add_watch fanotify_init syslog
""".split()  # noqa: SIM905
# `install`, `cp -p` and `sed -i` do without these, but only if they seem unsupported.
_UNSUPPORTED = ("setxattr", "lsetxattr", "fsetxattr", "removexattr", "lremovexattr", "fremovexattr")
# Libraries fall back to older calls, whose arguments a filter can read.
_ABSENT = ("clone3", "openat2", "io_uring_setup", "memfd_create")
# Calls newer than this filter (fchmodat2, setxattrat, ...), by their number on every architecture.
_NEWER = range(452, 512)
_PROCESS_CALLS = (
    "kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo", "prlimit64",
    "sched_setaffinity", "sched_setscheduler", "sched_setparam", "sched_setattr",
)  # fmt: skip
_METADATA_CALLS = ("chmod", "fchmod", "fchmodat", "utimensat")
_FORKS = ("fork", "vfork", "clone")
_CLONE_THREAD, _CLONE_NEW_ANYTHING = 0x10000, 0x7E020000
_F_SETOWN_EX, _AT_FDCWD, _INT = 15, -100, 0xFFFFFFFF
_REFUSED_IOCTLS = (0x8901, 0x8902, 0x40086602, 0x401C5820)  # a signal's target; file attributes
_SET_MODE_FILTER, _NEW_LISTENER, _CONTINUE = 1, 8, 1
_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_NOTICE, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_libc = ctypes.CDLL(None, use_errno=True)


class _BpfProgram(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


@functools.cache
def _filter(count_forks: bool) -> tuple[_BpfProgram, dict[int, str]]:
    """Compile the seccomp filter, and name the system calls that it passes to the supervisor."""
    import pyseccomp as seccomp

    def bits(index: int, mask: int, value: int) -> object:
        return seccomp.Arg(index, seccomp.MASKED_EQ, mask, value)

    rules = seccomp.SyscallFilter(seccomp.ALLOW)
    refuse = functools.partial(rules.add_rule, seccomp.ERRNO(errno.EPERM))
    for name in _REFUSED:
        refuse(name)
    for name in _UNSUPPORTED:
        rules.add_rule(seccomp.ERRNO(errno.EOPNOTSUPP), name)
    for call in (*_ABSENT, *_NEWER):
        rules.add_rule(seccomp.ERRNO(errno.ENOSYS), call)
    # A pair of datagram sockets could still send to any address. asyncio needs a stream pair.
    refuse("socketpair", bits(1, socket.SOCK_DGRAM, socket.SOCK_DGRAM))
    refuse("setpriority", seccomp.Arg(0, seccomp.NE, 0))
    refuse("setpriority", seccomp.Arg(1, seccomp.NE, 0))
    for name, flags in (("open", 1), ("openat", 2)):  # Landlock before Linux 6.2 lets this pass
        refuse(name, bits(flags, os.O_ACCMODE | os.O_TRUNC, os.O_TRUNC))
    for request in (fcntl.F_SETOWN, _F_SETOWN_EX):
        refuse("fcntl", bits(1, _INT, request))
    for request in _REFUSED_IOCTLS:
        refuse("ioctl", bits(1, _INT, request))
    for name in _PROCESS_CALLS:
        rules.add_rule(seccomp.NOTIFY, name, seccomp.Arg(0, seccomp.NE, 0))  # 0 is the caller
    for name in _METADATA_CALLS:
        rules.add_rule(seccomp.NOTIFY, name)
    if count_forks:
        rules.add_rule(seccomp.NOTIFY, "fork")
        rules.add_rule(seccomp.NOTIFY, "vfork")
        rules.add_rule(seccomp.NOTIFY, "clone", bits(0, _CLONE_THREAD, 0))
    reader, writer = os.pipe()  # not a file, which a full disk could cut short
    with open(reader, "rb") as exported:
        with open(writer, "wb") as file:
            rules.export_bpf(file)
        code = exported.read()
    names_needed = (*_PROCESS_CALLS, *_METADATA_CALLS, *_FORKS, "seccomp")
    names = {seccomp.resolve_syscall(seccomp.Arch.NATIVE, name): name for name in names_needed}
    return _BpfProgram(len(code) // 8, code), names


class Landlock(Sandbox):
    name = "landlock"

    def confined(self, command: Command, access: Access) -> Command:
        return replace(command, guard=_Rules(access))


@dataclass
class _Rules(Guard):
    """Limit a command to its access, the system's programs and its own scratch folder."""

    access: Access

    def prepare(self, command: Command, scratch: str, stack: contextlib.ExitStack) -> Command:
        """Build the filter in the supervisor, before it forks."""
        limits = command.limits
        try:
            import landlock

            ctypes.set_errno(0)
            self._all_access = landlock.FSAccess.all()
            self._program, self._names = _filter(limits.is_exact and bool(limits.processes))
        except (ImportError, OSError, RuntimeError) as error:
            raise OSError(f"Landlock or libseccomp is missing ({error})") from None
        self.writable = tuple(map(os.path.realpath, (*self.access.writable, scratch)))
        self._processes = limits.processes
        self._supervisor_end, self._child_end = socket.socketpair()
        return command

    def enter(self) -> None:
        """Confine the forked child, and send its seccomp listener to the supervisor."""
        from landlock import FSAccess, Ruleset

        ctypes.set_errno(0)  # the binding reads errno even after a success
        rules, denied = Ruleset(), self.access.denials()
        readable = (*_SYSTEM, *system_paths(), *self.access.readable)
        reading = FSAccess.READ_FILE | FSAccess.READ_DIR | FSAccess.EXECUTE
        writing = self._all_access & ~(FSAccess.MAKE_CHAR | FSAccess.MAKE_BLOCK)
        for paths, access in (
            ((inner for path in readable for inner in all_but(path, denied)), reading),
            ((*self.writable, "/dev/null"), writing),
            (filter(os.path.isdir, self.access.readable), FSAccess.READ_DIR),
        ):
            for path in filter(os.path.exists, paths):
                rules.allow(
                    path, rules=access if os.path.isdir(path) else access & FSAccess.all_file()
                )
        rules.apply()
        # Root gives up its capabilities, and Landlock's no-new-privileges keeps them away.
        if _libc.capset(struct.pack("Ii", 0x20080522, 0), bytes(24)):
            raise OSError(ctypes.get_errno(), "capset")
        load = next(number for number, name in self._names.items() if name == "seccomp")
        listener = _libc.syscall(load, _SET_MODE_FILTER, _NEW_LISTENER, ctypes.byref(self._program))
        if listener < 0:
            number = ctypes.get_errno()
            failed = f"seccomp failed ({os.strerror(number)})"
            raise OSError(LISTENER_TAKEN if number == errno.EBUSY else failed)
        socket.send_fds(self._child_end, [b"."], [listener])

    def listener(self) -> int:
        with self._supervisor_end, self._child_end:
            return socket.recv_fds(self._supervisor_end, 1, 1)[1][0]

    def answer(self, listener: int) -> None:
        """Allow or deny one system call that the filter cannot judge by its arguments alone."""
        notice = bytearray(_NOTICE.size)
        with contextlib.suppress(OSError):  # the caller may die at any point
            fcntl.ioctl(listener, _RECEIVE, notice)
            request_id, caller, _, number, _, _, *arguments = _NOTICE.unpack(notice)
            try:
                error, flags = 0, self._decide(self._names[number], caller, arguments)
            except OSError as refusal:
                error, flags = -(refusal.errno or errno.EPERM), 0
            fcntl.ioctl(listener, _SEND, _RESPONSE.pack(request_id, 0, error, flags))

    def _decide(self, name: str, caller: int, arguments: list[int]) -> int:
        first = ctypes.c_int(arguments[0]).value
        if name in _FORKS:
            if name == "clone" and first & _CLONE_NEW_ANYTHING:
                raise PermissionError
            if len(descendants()) >= (self._processes or 0):
                raise OSError(errno.EAGAIN, "too many processes")
        elif name in _PROCESS_CALLS:
            if not _is_descendant(abs(first)):
                raise PermissionError
        elif name == "chmod":
            return self._change_metadata(_path(caller, _AT_FDCWD, arguments[0]), arguments[1])
        elif name == "fchmod":
            return self._change_metadata(_path(caller, first, 0), arguments[1])
        else:
            mode = arguments[2] if name == "fchmodat" else None
            return self._change_metadata(_path(caller, first, arguments[1]), mode)
        return _CONTINUE

    def _change_metadata(self, path: bytes, mode: int | None) -> int:
        """Allow a change of mode or times only on writable paths. Landlock covers neither."""
        handle = os.open(path, os.O_PATH)
        try:
            real = os.readlink(f"/proc/self/fd/{handle}")
            if not any(
                os.path.commonpath([real, top]) == top for top in self.writable if real[0] == "/"
            ):
                raise PermissionError
            if mode is None:
                return _CONTINUE
            # Change the file that was checked, since the caller could swap its path meanwhile.
            os.chmod(f"/proc/self/fd/{handle}", mode & 0o777)
            return 0
        finally:
            os.close(handle)


def _is_descendant(pid: int) -> bool:
    try:
        return any(parent.pid == os.getpid() for parent in psutil.Process(pid).parents())
    except psutil.Error:
        raise ProcessLookupError(errno.ESRCH, "no such process") from None


def _path(caller: int, folder: int, address: int) -> bytes:
    """Resolve the path argument of a `*at` system call to one that the supervisor can open."""
    base = f"/proc/{caller}/{'cwd' if folder == _AT_FDCWD else f'fd/{folder}'}".encode()
    if not address:
        return base
    if address >= 2**63:
        raise OSError(errno.EFAULT, "bad address")
    with open(f"/proc/{caller}/mem", "rb", buffering=0) as memory:
        return os.path.join(base, os.pread(memory.fileno(), 4096, address).partition(b"\0")[0])
