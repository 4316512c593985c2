"""Describe a seccomp filter, compile it with libseccomp, and load it."""

import ctypes
import errno
import functools
import os
from typing import NamedTuple

LISTENER_TAKEN = "a parent process has a seccomp listener, and Linux allows only one"
_INT = 0xFFFFFFFF
_SET_MODE_FILTER, _PR_SET_NO_NEW_PRIVS = 1, 38
_SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE_RECV = 4, 8, 32
libc = ctypes.CDLL(None, use_errno=True)


def error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def checked(result: int) -> int:
    """Return the result of a call into `libc`, or raise its error."""
    if result < 0:
        raise error(ctypes.get_errno())
    return result


def forbid_new_privileges() -> None:
    """Give up set-user-id programs, as a process must before it can confine itself."""
    checked(libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))))


class Condition(NamedTuple):
    """A comparison of one argument. A filter sees only numbers, and not what they point to."""

    position: int
    operator: str
    value: int
    masked_value: int = 0


def masked(position: int, mask: int, value: int) -> Condition:
    return Condition(position, "MASKED_EQ", mask, value)


def equal(position: int, value: int) -> Condition:
    """Compare as the kernel reads an int, which is without the upper half of the register."""
    return masked(position, _INT, value & _INT)


def unequal(position: int, value: int) -> Condition:
    return Condition(position, "NE", value)


class Rule(NamedTuple):
    """What happens to a call that meets all the conditions. Other calls are allowed."""

    call: str | int
    conditions: tuple[Condition, ...] = ()
    errno: int | None = None  # None: the supervisor answers it. 0: it succeeds, and does nothing.


class _Program(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


class Filter:
    """A compiled filter. `compiled` makes one."""

    def __init__(self, rules: tuple[Rule, ...]) -> None:
        try:
            import pyseccomp as seccomp
        except (ImportError, OSError, RuntimeError) as fault:
            raise OSError(f"libseccomp is missing ({fault})") from None
        source = seccomp.SyscallFilter(seccomp.ALLOW)
        for call, conditions, number in rules:
            tests = (seccomp.Arg(i, getattr(seccomp, op), *rest) for i, op, *rest in conditions)
            action = seccomp.NOTIFY if number is None else seccomp.ERRNO(number)
            source.add_rule(action, call, *tests)
        reader, writer = os.pipe()  # not a file, which a full disk could cut short
        with open(reader, "rb") as exported:
            with open(writer, "wb") as file:
                source.export_bpf(file)
            code = exported.read()
        number_of = functools.partial(seccomp.resolve_syscall, seccomp.Arch.NATIVE)
        self._program, self._seccomp = _Program(len(code) // 8, code), number_of("seccomp")
        # The names of the calls that the supervisor answers, by their numbers on this machine.
        self.names = {number_of(rule.call): str(rule.call) for rule in rules if rule.errno is None}

    def load(self) -> int:
        """Apply the filter to this process for good. Return its listener, if it needs one."""
        forbid_new_privileges()
        # Before Linux 5.16, a filter slows the whole program down unless speculation is allowed.
        flags = _SPEC_ALLOW | (_NEW_LISTENER if self.names else 0)
        # From Linux 5.19, a signal need not interrupt a call that the supervisor has begun on.
        for extra in (_WAIT_KILLABLE_RECV, 0) if self.names else (0,):
            arguments = (_SET_MODE_FILTER, flags | extra, ctypes.byref(self._program))
            if (listener := libc.syscall(self._seccomp, *arguments)) >= 0:
                return int(listener)
        number = ctypes.get_errno()
        failed = f"seccomp failed ({os.strerror(number)})"
        raise OSError(LISTENER_TAKEN if number == errno.EBUSY else failed)


compiled = functools.cache(Filter)
