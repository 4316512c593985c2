"""Act as a git filter that repeats conversions which were made on another machine.

    replay_filter.py CONVERSIONS WORKTREES

The first folder has each result under its `key`, and any other content passes unchanged. git starts
this at the top of a worktree in the second folder, or of one of its submodules. The protocol is
the "Long Running Filter Process" of gitattributes(5). It imports little, so as to start quickly.
"""

import hashlib
import os
import sys
from collections.abc import Iterable, Iterator

_MAX_PAYLOAD = 65516


def key(command: bytes, path: bytes, content: bytes) -> str:
    return hashlib.sha256(b"\0".join([command, path, content])).hexdigest()


def _receive() -> Iterator[bytes]:
    """Yield the packets up to the next flush, or to the end of the input."""
    while length := int(sys.stdin.buffer.read(4) or b"0", 16):
        yield sys.stdin.buffer.read(length - 4)


def _send(*lists: Iterable[bytes]) -> None:
    for packets in lists:
        sys.stdout.buffer.writelines(b"%04x%b" % (len(each) + 4, each) for each in packets)
        sys.stdout.buffer.write(b"0000")
    sys.stdout.buffer.flush()


def serve(conversions: str, worktrees: str) -> None:
    submodule = os.fsencode(os.path.relpath(os.getcwd(), worktrees).partition("/")[2])
    for answer in (
        [b"git-filter-server\n", b"version=2\n"],
        [b"capability=clean\n", b"capability=smudge\n"],
    ):
        list(_receive())
        _send(answer)
    while request := dict(line.removesuffix(b"\n").split(b"=", 1) for line in _receive()):
        path, content = os.path.join(submodule, request[b"pathname"]), b"".join(_receive())
        if os.path.exists(result := f"{conversions}/{key(request[b'command'], path, content)}"):
            with open(result, "rb") as file:
                content = file.read()
        starts = range(0, len(content), _MAX_PAYLOAD)
        _send([b"status=success\n"], (content[n : n + _MAX_PAYLOAD] for n in starts), [])


if __name__ == "__main__":
    serve(*sys.argv[1:])
