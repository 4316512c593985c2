"""Choose the sandbox of this machine, by trying each for real."""

import shutil
import sys
from collections.abc import Iterator

from branchwise.engine.errors import InputError, Outage
from branchwise.engine.text import one_line
from branchwise.env.sandbox.base import Access, Sandbox
from branchwise.env.sandbox.srt import PACKAGE, Srt
from branchwise.process import pool
from branchwise.process.command import MIB, Command, Limits

if sys.platform == "linux":
    from branchwise.env.sandbox.bubblewrap import Bubblewrap
    from branchwise.env.sandbox.landlock import LISTENER_TAKEN, Landlock

NAMES: tuple[str, ...] = ("bubblewrap", "landlock", "srt") if sys.platform == "linux" else ("srt",)
_FIXES = {
    "bubblewrap": "Install it, as with `apt install bubblewrap`. It needs user namespaces, which"
    " Docker blocks, and Ubuntu 24.04 unless an AppArmor profile allows bwrap them.",
    "landlock": "It needs Linux 5.13 or later with Landlock enabled, and libseccomp.",
    "srt": f"Install Node.js 20.11 or later, and run `npm install --global {PACKAGE}`."
    + (" On Linux it needs bubblewrap too." if sys.platform == "linux" else ""),
}
_LISTENER_FIX = (
    "WSL2 has one with mirrored networking: set networkingMode=nat in .wslconfig, and run"
    " `wsl --shutdown`. Elsewhere, start branchwise outside the sandbox or container that has it."
)
_PROBE = Command(["/bin/sh", "-c", ":"], {}, files={}, limits=Limits(60, MIB, scratch=MIB))
_chosen: dict[str, Sandbox] = {"none": Sandbox()}


async def chosen(wanted: str) -> Sandbox:
    """Return the sandbox of this name, or for "auto" the first that works. Raise `InputError`."""
    faults = []
    for name in NAMES if wanted == "auto" else [wanted]:
        try:
            return await working(name)
        except InputError as fault:
            faults.append(str(fault))
    await pool.run(_PROBE)  # A full disk is not the fault of a sandbox.
    listed = "\n".join(faults)
    raise InputError(
        f"Code cannot be confined on this machine.\n{listed}\n"
        "--unconfined (or BRANCHWISE_UNCONFINED=1) runs it without a sandbox: it can then read and"
        " change your files and use the network, so do that only in a container or on a machine"
        " that you can afford to lose."
    )


async def working(name: str) -> Sandbox:
    """Return the sandbox of this name, or raise `InputError` with what it lacks."""
    if name not in (*NAMES, *_chosen):
        raise InputError(f"{name}: It exists only on Linux. Leave --sandbox out, to use srt.")
    cause = "It is not on the PATH"
    for sandbox in () if name in _chosen else _variants(name):
        if not (cause := await fault_of(sandbox, Access())):
            _chosen[name] = sandbox
            break
    if name not in _chosen:
        is_taken = sys.platform == "linux" and LISTENER_TAKEN in cause
        fix = _LISTENER_FIX if is_taken else _FIXES[name]
        raise InputError(f"{name}: {cause.rstrip('.')}. {fix}")
    return _chosen[name]


async def fault_of(sandbox: Sandbox, access: Access) -> str:
    """Say why a command cannot start with this access, or return an empty string if it can."""
    try:
        outcome = await pool.run(sandbox.confined(_PROBE, access))
    except Outage as error:
        return str(error)
    return "" if outcome.ok else one_line(outcome.output, 300) or "It failed"


def _variants(name: str) -> Iterator[Sandbox]:
    if name == "srt":
        yield from Srt.installed()
    elif sys.platform == "linux" and name == "landlock":
        yield Landlock()
    elif sys.platform == "linux" and (program := shutil.which("bwrap")):
        yield from (Bubblewrap(program), Bubblewrap(program, sizes_memory=False))
