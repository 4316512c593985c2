"""Tell a command's own files in /dev/shm from the user's, and remove them when it ends."""

import contextlib
import os

from branchwise.env.sandbox.landlock.paths import Entry, File


class SharedMemory:
    def __init__(self, stack: contextlib.ExitStack) -> None:
        self.folder = os.path.realpath("/dev/shm")
        self._inodes: set[int] = set()
        stack.callback(self._remove_all)

    def add(self, descriptor: int) -> None:
        self._inodes.add(os.fstat(descriptor).st_ino)

    def owns(self, file: File) -> bool:
        return self._is_own(file.path, os.fstat(file.handle))

    def _is_own(self, path: str, status: os.stat_result) -> bool:
        return os.path.dirname(path) == self.folder and status.st_ino in self._inodes

    def may_change(self, entry: Entry) -> bool:
        """Say whether an entry lies in /dev/shm, and is either free or the command's own."""
        try:
            return self._is_own(entry.path, os.lstat(entry.link))
        except FileNotFoundError:
            return entry.folder.path == self.folder

    def _remove_all(self) -> None:
        for name in os.listdir(self.folder) if self._inodes else ():
            with contextlib.suppress(OSError):
                if self._is_own(path := os.path.join(self.folder, name), os.lstat(path)):
                    os.unlink(path)
