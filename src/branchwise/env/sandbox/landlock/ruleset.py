"""Build a command's Landlock rules, with every feature that this kernel has."""

import contextlib
import ctypes
import os
import stat
import struct
from typing import NamedTuple

from branchwise.env.sandbox.landlock.places import Places
from branchwise.env.sandbox.seccomp.filters import checked, forbid_new_privileges, libc

# The `landlock` package knows the rights up to ABI 5, and has no way to give a scope.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # on every architecture
_PATH_BENEATH, _RESOLVE_UNIX, _ABSTRACT_SOCKETS_AND_SIGNALS = 1, 1 << 16, 0b11


class Features(NamedTuple):
    """What this kernel's Landlock does itself. The supervisor stands in for the rest."""

    moves_between_folders: bool  # Linux 5.19
    checks_truncation: bool  # Linux 6.2
    has_scopes: bool  # Linux 6.12: signals and abstract sockets stay within the command
    checks_socket_paths: bool  # Linux 7.1

    @classmethod
    def of_this_kernel(cls) -> "Features":
        try:
            from landlock import plumbing

            ctypes.set_errno(0)  # The package reads errno even after a success.
            abi = plumbing.landlock_abi_version()
        except (ImportError, OSError) as error:
            raise OSError(f"Landlock is missing ({error})") from None
        return cls(abi >= 2, abi >= 3, abi >= 6, abi >= 9)


class Ruleset:
    """Rules that the supervisor builds, and its forked child enforces on itself."""

    def __init__(self, features: Features, places: Places, stack: contextlib.ExitStack) -> None:
        from landlock import FSAccess

        connecting = _RESOLVE_UNIX if features.checks_socket_paths else 0
        # A command can open only harmless devices, so their ioctls need no rule.
        handled = int(FSAccess.all() & ~FSAccess.IOCTL_DEV) | connecting
        self._of_files = handled & (int(FSAccess.all_file()) | connecting)
        self._reading = int(FSAccess.READ_FILE | FSAccess.READ_DIR | FSAccess.EXECUTE)
        scopes = _ABSTRACT_SOCKETS_AND_SIGNALS if features.has_scopes else 0
        attributes = struct.pack("3Q", handled, 0, scopes)
        size = ctypes.c_size_t(len(attributes))
        self._descriptor = checked(libc.syscall(_CREATE_RULESET, attributes, size, 0))
        stack.callback(os.close, self._descriptor)
        for paths, rights in (
            (places.for_reading(), self._reading),
            (places.for_listing(), int(FSAccess.READ_DIR)),
            (places.for_writing(), handled & ~int(FSAccess.MAKE_CHAR | FSAccess.MAKE_BLOCK)),
            (places.for_connecting(), connecting),
        ):
            for path in paths if rights else ():
                try:  # Another command may have put a link there since the path was resolved.
                    handle = os.open(path, os.O_PATH | os.O_NOFOLLOW)
                except (FileNotFoundError, PermissionError):
                    continue
                try:
                    self._allow(handle, rights)
                finally:
                    os.close(handle)

    def _allow(self, handle: int, rights: int) -> None:
        if rights := rights if stat.S_ISDIR(os.fstat(handle).st_mode) else rights & self._of_files:
            rule = struct.pack("=Qi", rights, handle)
            checked(libc.syscall(_ADD_RULE, self._descriptor, _PATH_BENEATH, rule, 0))

    def enforce(self) -> None:
        if stat.S_ISREG(os.fstat(0).st_mode):  # so that /dev/stdin can be opened
            self._allow(0, self._reading)
        forbid_new_privileges()
        checked(libc.syscall(_RESTRICT_SELF, self._descriptor, 0))
