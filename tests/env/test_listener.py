"""How the seccomp listener answers a call that signals restart, at each point where one can."""

import contextlib
import ctypes
import errno
import fcntl
import os
import struct

import pytest

from branchwise.env.sandbox.seccomp import listener
from branchwise.env.sandbox.seccomp.calls import Call, Descriptor
from branchwise.env.sandbox.seccomp.filters import Rule, error


@pytest.mark.parametrize("opens_file", [False, True])
@pytest.mark.parametrize("lives", [(1, 0), (1, 1), (1, 0, 1, 0, 1), (2, 2)])
def test_a_call_is_carried_out_once_however_often_it_is_restarted(lives, opens_file, monkeypatch):
    """`lives` gives, for each try, how many requests the kernel accepts before a signal comes."""
    path, done, left, answers = ctypes.create_string_buffer(b"f"), [], {}, []

    def ioctl(_, request, data):  # as on Linux 5.13
        if request == listener._ADD_DESCRIPTOR and data[8] == listener._ADD_AND_SEND:
            raise error(errno.EINVAL)
        left[identifier := struct.unpack_from("Q", data)[0]] -= 1
        if left[identifier] < 0:
            raise error(errno.ENOENT)
        if request == listener._ADD_DESCRIPTOR:
            os.fstat(listener._ADDITION.unpack(data)[2])
        elif request == listener._SEND:
            answers.append(listener._RESPONSE.unpack(data)[2])
        return 0

    def handler(call):
        done.append(call.read_text(call.arguments[0]))
        return Descriptor(call.keep(os.open(os.devnull, os.O_RDONLY)), True) if opens_file else 0

    monkeypatch.setattr(fcntl, "ioctl", ioctl)
    with contextlib.ExitStack() as stack:
        served = listener.Listener([(Rule("openat"), handler)], stack)

        def attempt(life):
            left[identifier := len(left)] = life
            served._serve(Call(-1, identifier, os.getpid(), "openat", [ctypes.addressof(path)]))

        for life in (*lives, 9):
            if not answers:
                attempt(life)
        assert (done, answers) == (["f"], [0])
        attempt(9)  # The program makes the same call again.
        assert done == ["f", "f"]
