"""Open ports in a sandbox's own network, hand them to branchwise, and then become the command.

    listen.py SOCKET ADDRESS:PORT,... COMMAND...

This runs inside the sandbox, where branchwise cannot be imported. A socket stays in the network in
which it was made, so branchwise can accept the command's connections from outside.
"""

import contextlib
import os
import signal
import socket
import sys


def hand_over(path: str, addresses: str) -> None:
    listeners = []
    for address, _, port in (each.rpartition(":") for each in addresses.split(",")):
        if ":" not in address:
            listeners.append(socket.create_server((address, int(port))))
            continue
        with contextlib.suppress(OSError):  # IPv6 may be off.
            listeners.append(socket.create_server((address, int(port)), family=socket.AF_INET6))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as outside:
        outside.connect(f"/proc/self/fd/{os.open(path, os.O_PATH)}")  # which is never too long
        socket.send_fds(outside, [b"."], [listener.fileno() for listener in listeners])


if __name__ == "__main__":
    hand_over(*sys.argv[1:3])
    for number in (
        signal.SIGPIPE,
        signal.SIGXFSZ,
    ):  # Python ignores them, and so would the command.
        signal.signal(number, signal.SIG_DFL)
    os.execvp(sys.argv[3], sys.argv[3:])
