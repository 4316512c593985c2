"""Receive the system calls that a filter passes to the supervisor, and answer each."""

import collections
import contextlib
import errno
import fcntl
import os
import select
import signal
import socket
import struct
from collections.abc import Callable, Iterable, Iterator

from branchwise.env.sandbox.seccomp.calls import Call, Descriptor, Result, Unfinished, Watch
from branchwise.env.sandbox.seccomp.filters import compiled

# The child sends its listener with this flag, so a filter must not watch a `sendmsg` that has it.
MSG_FASTOPEN = 0x20000000
_RECEIVE, _SEND, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_CONTINUE, _ADD_AND_SEND, _SYNC_WAKE_UP = 1, 2, 1
_NOTICE, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_ADDITION = struct.Struct("QIIII")


@contextlib.contextmanager
def interrupted(every: float, then: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Interrupt whatever system call the supervisor waits in, at this interval in seconds."""
    before = signal.signal(signal.SIGALRM, lambda *_: then())
    signal.setitimer(signal.ITIMER_REAL, every, every)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


class Listener:
    """The supervisor's end of one command's filter. It is made before the fork."""

    def __init__(self, watches: Iterable[Watch], stack: contextlib.ExitStack) -> None:
        watches = list(watches)
        self._filter = compiled(tuple(rule for rule, _ in watches))
        self._handlers = {rule.call: handler for rule, handler in watches}
        self._ours, self._childs = map(stack.enter_context, socket.socketpair())
        self._ours.setblocking(False)
        self._stack, self._descriptor = stack, -1
        self._events = stack.enter_context(select.epoll())
        self._unfinished = collections.deque[Call]()
        self._has_unfinished = os.eventfd(0, os.EFD_CLOEXEC)
        stack.callback(os.close, self._has_unfinished)
        self._events.register(self._has_unfinished, select.EPOLLIN)
        # Before Linux 5.19 a signal can restart a call that has been carried out already. If it
        # comes within the instant of the answer, the kernel drops the answer and reports success.
        # That restart looks exactly like a new call, and so is carried out again.
        self._undelivered: dict[int, tuple[Call, Result]] = {}
        stack.callback(self._close_calls)

    def install(self) -> None:
        """Load the filter in the forked child, and send its listener to the supervisor."""
        rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", self._filter.load()))
        self._childs.sendmsg([b"."], [rights], MSG_FASTOPEN)

    def descriptor(self) -> int | None:
        """Return a new descriptor that is readable when `answer` has work, if there is a filter."""
        return os.dup(self._events.fileno()) if self._has_filter() else None

    def _has_filter(self) -> bool:
        if self._descriptor < 0:
            with contextlib.suppress(BlockingIOError):
                self._descriptor = socket.recv_fds(self._ours, 1, 1)[1][0]
                self._stack.callback(os.close, self._descriptor)
                self._events.register(self._descriptor, select.EPOLLIN)
                with contextlib.suppress(OSError):  # From Linux 6.6, both take turns on one core.
                    fcntl.ioctl(self._descriptor, _SET_FLAGS, _SYNC_WAKE_UP)
        return self._descriptor >= 0

    def answer(self) -> None:
        """Answer a new call if there is one, and otherwise try the oldest unfinished one again."""
        if not self._has_filter():
            return
        if (self._descriptor, select.EPOLLIN) in self._events.poll(0, 2):
            notice = bytearray(_NOTICE.size)
            try:
                fcntl.ioctl(self._descriptor, _RECEIVE, notice)
            except OSError:  # The caller has been killed or interrupted.
                return
            identifier, thread, _, number, _, _, *arguments = _NOTICE.unpack(notice)
            name = self._filter.names.get(number, "")
            self._serve(Call(self._descriptor, identifier, thread, name, arguments))
        elif self._unfinished:
            call = self._unfinished.popleft()
            if not self._unfinished:
                os.eventfd_read(self._has_unfinished)
            self._serve(call)

    def _serve(self, call: Call) -> None:
        try:
            if call.name not in self._handlers:
                raise OSError(errno.ENOSYS, "unknown call")
            result = self._result_of(call)
            if not self._deliver(call, result) and result is not None:
                self._undelivered[call.thread] = call, result
                return
        except Unfinished:
            self._unfinished.append(call)
            os.eventfd_write(self._has_unfinished, 1)
        except OSError as refusal:
            self._respond(call, error=refusal.errno or errno.EPERM)
        call.close()

    def _result_of(self, call: Call) -> Result:
        """Carry a call out, unless it repeats one whose result did not reach the caller."""
        if call.thread not in self._undelivered:
            return self._handlers[call.name](call)
        earlier, result = self._undelivered[call.thread]
        # This raises if another signal has interrupted the call. The result must then stay stored.
        is_repeated = call.repeats(earlier)
        del self._undelivered[call.thread]
        with contextlib.closing(earlier):
            if not is_repeated:
                return self._handlers[call.name](call)
            call.take_over(earlier)
            return result

    def _deliver(self, call: Call, result: Result) -> bool:
        """Give the caller its result. Say whether it was still waiting for one."""
        if not isinstance(result, Descriptor):
            return self._respond(call, result or 0, flags=_CONTINUE if result is None else 0)
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            try:
                self._add(call, result, _ADD_AND_SEND)
            except OSError as fault:
                if fault.errno != errno.EINVAL:
                    raise
                # Linux 5.13 takes two steps.
                return self._respond(call, self._add(call, result, 0))
            return True
        return False

    def _add(self, call: Call, file: Descriptor, flags: int) -> int:
        mode = os.O_CLOEXEC if file.closes_on_exec else 0
        addition = bytearray(_ADDITION.pack(call.identifier, flags, file.number, 0, mode))
        return int(fcntl.ioctl(self._descriptor, _ADD_DESCRIPTOR, addition))

    def _respond(self, call: Call, value: int = 0, error: int = 0, flags: int = 0) -> bool:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            response = _RESPONSE.pack(call.identifier, value, -error, flags)
            fcntl.ioctl(self._descriptor, _SEND, response)
            return True
        return False

    def _close_calls(self) -> None:
        for call, _ in self._undelivered.values():
            call.close()
