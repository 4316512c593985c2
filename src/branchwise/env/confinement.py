"""Turn a command for a workspace into one that runs in this machine's sandbox."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from branchwise.env import sharing, toolchains
from branchwise.env.permissions import UNRESTRICTED, Permissions, usable_memory
from branchwise.env.sandbox.base import Access, Mount, Sandbox, is_under
from branchwise.env.sharing import Entry, SharedFiles
from branchwise.env.shell import NESTED, Shell
from branchwise.process.command import Command
from branchwise.repo import git

_MAX_PROCESSES = 2048
_PROGRAM_FOLDERS = ("bin", ".bin")  # of a shared environment


@dataclass(frozen=True)
class Confinement:
    """How one project's commands are confined on one machine."""

    shell: Shell
    sandbox: Sandbox
    entries: Sequence[Entry]
    toolchains: Sequence[str]  # the paths that the user's programs read

    @classmethod
    async def of(cls, shell: Shell, scratch: Path) -> "Confinement":
        """Work it out for this machine. `scratch` is the folder of the worktrees."""
        sandbox = await shell.chosen_sandbox()
        variables = {**os.environ, **shell.permissions.given_variables()}
        programs = (
            await toolchains.readable(variables, shell.pythons) if sandbox.name != "none" else []
        )
        programs += [] if sandbox.can_mount else toolchains.harmless_git_settings()
        outside = [path for path in programs if not is_under(path, shell.checkout)]
        return cls(shell, sandbox, await sharing.plan(shell, sandbox, scratch), outside)

    def applied(
        self,
        command: Command,
        shared: SharedFiles,
        permissions: Permissions,
        hidden: Sequence[str] = (),
    ) -> Command:
        """Give a command its variables, limits and confinement. Its own variables come last."""
        shell, is_confined = self.shell, self.is_confining(permissions)
        variables = {**self.variables(shared, permissions), **command.env}
        limits = replace(command.limits, memory=shell.memory, is_exact=False)
        command = replace(command, env=variables, limits=limits)
        access = self.access(shared, permissions, hidden)
        if not is_confined:
            return self.sandbox.unrestricted(command, access.mounts)
        limits = replace(limits, memory=shell.memory or usable_memory(), processes=_MAX_PROCESSES)
        if Mount(str(shared.temp), "/tmp") in access.mounts:
            command = replace(command, env=variables | {"TMPDIR": "/tmp"})
        else:
            command = replace(command, files={})  # so that it gets a scratch folder
        return self.sandbox.confined(replace(command, limits=limits), access)

    def is_confining(self, permissions: Permissions) -> bool:
        return self.sandbox.name != "none" and permissions != UNRESTRICTED

    def variables(self, shared: SharedFiles, permissions: Permissions) -> dict[str, str]:
        """Return the user's variables, as far as they are allowed, and leading to the workspace."""
        shell, root, variables = self.shell, shared.seen_root, git.environment()
        if self.is_confining(permissions) and not permissions.as_user:
            variables = permissions.ordinary(variables)
            for name in (*toolchains.MOVING_VARIABLES, "TMP", "TEMP"):
                variables.pop(name, None)
            variables["HOME"] = str(shared.seen_home)
            if not self.sandbox.can_mount:
                variables |= toolchains.without_mounts(variables, shared.home, shared.temp)
            for toolchain in () if permissions.network else shell.toolchains:
                variables |= toolchain.offline
        for key in shell.keys:
            variables.pop(key, None)
        variables |= (shell.permissions | permissions).given_variables()
        for name, paths in shell.redirects.items():
            inherited = [variables[name]] if name.endswith("PATH") and variables.get(name) else []
            if str(root) != shell.checkout or not name.endswith("PATH"):
                variables[name] = os.pathsep.join([*(str(root / p) for p in paths), *inherited])
        return (
            variables
            | self._for_environments(root, variables.get("PATH", os.defpath))
            | {
                "PWD": str(root / shell.folder),
                NESTED: "1",
            }
        )

    def _for_environments(self, root: Path, path: str) -> dict[str, str]:
        """Find the programs of the project's environment, even if the user has not activated it."""
        here = [
            entry
            for entry in self.entries
            if entry.share and entry.share.kind == "environment"
            if is_under(f"/{self.shell.folder}", str(Path("/", entry.path).parent))
        ]
        folders = [
            str(root / entry.path / name)
            for entry in here
            for name in _PROGRAM_FOLDERS
            if (entry.source / name).is_dir()
        ]
        # `uv run` would install the project again, for which it needs the network.
        is_installed = any((entry.source / "pyvenv.cfg").exists() for entry in here)
        return {"PATH": os.pathsep.join([path, *folders])} | (
            {"UV_NO_SYNC": "1"} if is_installed else {}
        )

    def access(
        self,
        shared: SharedFiles,
        permissions: Permissions,
        hidden: Sequence[str] = (),
    ) -> Access:
        shell, can_mount = self.shell, self.sandbox.can_mount
        own = shared.access(hidden, with_home=not permissions.as_user)
        readable, denied, mounts = [*own.readable, *self.toolchains], [*own.denied], [*own.mounts]
        # git's history would give away a file that only the holdout may read.
        has_history = shell.committed_secrets.isdisjoint(hidden)
        for folder, lender in shared.worktree.borrowed_objects().items() if has_history else ():
            readable += lender.alternates
            if can_mount:
                mounts.append(Mount(str(lender.objects), str(folder), is_writable=False))
            else:
                readable += [str(folder), str(lender.objects)]
        mounts = [
            mount for mount in mounts if mount.target not in {*permissions.write} - {shell.checkout}
        ]
        allowed = [*permissions.read, *permissions.write]
        if not can_mount and not permissions.as_user:
            denied.append(shell.checkout)  # so that a way back to it fails loudly
        if can_mount:  # The worktree and the shares cover the checkout.
            allowed = [path for path in allowed if not is_under(path, shell.checkout)]
            readable += permissions.untracked
        readable += [inner for path in allowed for inner in _beneath_scratch(path, mounts)]
        writable = [p for path in permissions.write for p in _beneath_scratch(path, mounts)]
        writable = [path for path in writable if not (can_mount and is_under(path, shell.checkout))]
        access = Access(readable, [*own.writable, *writable], denied, mounts, permissions.network)
        return replace(access, ports=permissions.ports, hosts=permissions.hosts)


def _beneath_scratch(path: str, mounts: Sequence[Mount]) -> Iterator[str]:
    """Yield a path, and the real entries of the home and of /tmp if their scratch ones cover it."""
    yield path
    for folder in {str(Path.home().resolve()), "/tmp"} & {mount.target for mount in mounts}:
        if is_under(folder, path):
            yield from (os.path.join(folder, name) for name in os.listdir(folder))
