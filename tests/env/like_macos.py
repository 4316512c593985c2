"""As `sitecustomize`, make branchwise's own code find macOS, and none of Linux's calls.

Libraries still find Linux, which they need here. Each thing that branchwise tries is written down.
"""

import os
import resource
import select
import signal
import socket
import sys
import types

LINUX_ONLY = {
    os: "pidfd_ sched_getaff sched_setaff listxattr getxattr setxattr O_PATH O_TMPFILE pipe2 memfd_"
    " eventfd waitid fdatasync posix_f copy_file_range splice getresuid",
    resource: "prlimit RLIMIT_DATA",
    select: "poll epoll",
    signal: "SIGRTMIN SIGRTMAX pidfd_ sigtimedwait sigwaitinfo",
    socket: "SO_PEERCRED SO_PASSCRED SOCK_CLOEXEC SOCK_NONBLOCK AF_NETLINK",
}


def _is_ours(frame):
    return frame.f_globals.get("__name__", "").split(".")[0] == "branchwise"


def _note(what):
    with open(os.path.join(sys.prefix, "tried"), "a") as log:
        print(what, file=log)


def _withhold(module, prefixes):
    names = [name for name in vars(module) if name.startswith(prefixes)]
    withheld = {name: vars(module).pop(name) for name in names}

    def find(name):
        if name in withheld:
            if not _is_ours(sys._getframe(1)):
                return withheld[name]
            _note(f"{module.__name__}.{name}")
        raise AttributeError(name)

    module.__getattr__ = find


def _audit(event, arguments):
    if event in ("open", "os.listdir", "os.scandir") and str(arguments[0]).startswith("/proc"):
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__") in sys.stdlib_module_names:
            frame = frame.f_back
        if _is_ours(frame):
            _note(arguments[0])
            raise FileNotFoundError
    elif event == "ctypes.dlsym" and arguments[1] in ("prctl", "capset", "syscall"):
        _note(arguments[1])
        raise AttributeError
    elif event == "import" and ("landlock" in arguments[0] or "seccomp" in arguments[0]):
        _note(arguments[0])
        raise ImportError


class _System(types.ModuleType):
    platform = property(lambda _: "darwin" if _is_ours(sys._getframe(1)) else "linux")


for each, listed in LINUX_ONLY.items():
    _withhold(each, tuple(listed.split()))
sys.addaudithook(_audit)
sys.__class__ = _System
