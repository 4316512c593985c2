"""List the system calls that fail for a confined command, with no need to ask its supervisor."""

import errno
import fcntl
import os
import socket
from collections.abc import Iterator

from branchwise.env.sandbox.landlock.ruleset import Features
from branchwise.env.sandbox.seccomp.filters import Condition, Rule, equal, masked, unequal
from branchwise.env.sandbox.seccomp.listener import MSG_FASTOPEN

_BY_ERROR = {
    errno.EPERM: """
        bpf userfaultfd keyctl add_key request_key mount umount2 pivot_root chroot setns
        open_by_handle_at fanotify_init syslog
    """,
    # `install`, `cp -a` and `sed -i` do without these, but only if they seem unsupported.
    errno.EOPNOTSUPP: "setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr",
    # A filter cannot read the first three. Libraries then fall back to older calls.
    errno.ENOSYS: "clone3 openat2 io_uring_setup mq_open mq_unlink",
}
# Calls newer than this filter (fchmodat2, setxattrat, ...), by their number on every architecture.
_NEWER = range(452, 512)
_NEW_NAMESPACES = (0x20000, *(1 << bit for bit in range(25, 31)))
_SET_FILE_ATTRIBUTES = (0x40086602, 0x401C5820, 0x40806685)  # flags, project and verity
_F_SETOWN_EX, _FIOSETOWN, _SIOCSPGRP, _TIOCGPTPEER = 15, 0x8901, 0x8902, 0x5441
_PR_SET_DUMPABLE, _IOPRIO_WHO_PROCESS = 4, 1


def refusals(features: Features) -> Iterator[Rule]:
    for number, names in _BY_ERROR.items():
        yield from (Rule(name, errno=number) for name in names.split())
    yield from (Rule(number, errno=errno.ENOSYS) for number in _NEWER)
    for name in ("clone", "unshare"):
        yield from (_forbid(name, masked(0, flag, flag)) for flag in _NEW_NAMESPACES)
    yield from (_forbid("ioctl", equal(1, request)) for request in _SET_FILE_ATTRIBUTES)
    yield _forbid("setpriority", unequal(0, os.PRIO_PROCESS))
    yield _forbid("ioprio_set", unequal(0, _IOPRIO_WHO_PROCESS))
    # Libraries then open a new terminal by its name, which `files` allows.
    yield Rule("ioctl", (equal(1, _TIOCGPTPEER),), errno.ENOSYS)
    # The supervisor could not read the arguments of a process that is not dumpable.
    yield Rule("prctl", (equal(0, _PR_SET_DUMPABLE), equal(1, 0)), errno=0)
    yield from _of_sockets()
    if not features.checks_truncation:  # These truncate a file with no right to write to it.
        for name, position in (("open", 1), ("openat", 2)):
            for mode in (os.O_RDONLY, os.O_ACCMODE):
                yield _forbid(name, masked(position, os.O_ACCMODE | os.O_TRUNC, mode | os.O_TRUNC))
    if not features.has_scopes:  # These aim a signal in ways that the supervisor cannot follow.
        yield Rule("pidfd_send_signal", errno=errno.ENOSYS)
        yield from (_forbid("fcntl", equal(1, each)) for each in (fcntl.F_SETOWN, _F_SETOWN_EX))
        yield from (_forbid("ioctl", equal(1, each)) for each in (_FIOSETOWN, _SIOCSPGRP))


def _of_sockets() -> Iterator[Rule]:
    """Leave Unix and IP sockets, and the netlink ones through which interfaces are listed."""
    allowed = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK)
    others = [equal(0, family) for family in range(max(allowed)) if family not in allowed]
    for condition in (*others, Condition(0, "GT", max(allowed))):
        yield Rule("socket", (condition,), errno.EAFNOSUPPORT)
    netlink = equal(0, socket.AF_NETLINK), unequal(2, socket.NETLINK_ROUTE)
    yield Rule("socket", netlink, errno.EPROTONOSUPPORT)
    yield Rule("socketpair", (unequal(0, socket.AF_UNIX),), errno.EOPNOTSUPP)
    for name, position in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):  # It connects too.
        yield Rule(name, (masked(position, MSG_FASTOPEN, MSG_FASTOPEN),), errno.EOPNOTSUPP)


def _forbid(name: str, condition: Condition) -> Rule:
    return Rule(name, (condition,), errno.EPERM)
