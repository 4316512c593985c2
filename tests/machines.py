"""Make a supervisor find an older kernel, or the limits of a Docker container."""

import ctypes
import errno
import struct

MACHINES = ("landlock", "linux-5.13", "ubuntu-24.04", "docker")
_CAP_SYS_PTRACE = 19


def imitate(machine):
    """Change the calling process, which is about to serve as a supervisor."""
    import pyseccomp as seccomp
    from landlock import plumbing

    abi = min(plumbing.landlock_abi_version(), {"linux-5.13": 1, "landlock": 99}.get(machine, 4))
    plumbing.landlock_abi_version = lambda: abi
    rules = seccomp.SyscallFilter(seccomp.ALLOW)

    def fail(call, number, *arguments):
        rules.add_rule(seccomp.ERRNO(number), call, *arguments)

    if machine == "linux-5.13":  # with no module for sock_diag either
        from branchwise.env.sandbox.seccomp import listener

        listener._ADD_AND_SEND = 1 << 30  # which this kernel does not know either
        fail("seccomp", errno.EINVAL, seccomp.Arg(1, seccomp.MASKED_EQ, 32, 32))
        fail("close_range", errno.ENOSYS)  # which some builds of Python lack
        fail("socket", errno.EPROTONOSUPPORT, seccomp.Arg(2, seccomp.EQ, 4))
    if machine == "docker":
        for call in ("pidfd_getfd", "kcmp", "unshare", "mount", "bpf", "perf_event_open"):
            fail(call, errno.EPERM)
        libc, header = ctypes.CDLL(None), struct.pack("Ii", 0x20080522, 0)
        sets = (ctypes.c_uint32 * 6)()
        libc.capget(header, sets)
        for index in range(3):
            sets[index] &= ~(1 << _CAP_SYS_PTRACE)
        libc.capset(header, sets)
    rules.load()
