"""Turn a command for a workspace into one that runs in this machine's sandbox."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from branchwise.env import sharing, toolchains
from branchwise.env.github_token import TokenPlaces
from branchwise.env.permissions import UNRESTRICTED, Permissions, usable_memory
from branchwise.env.sandbox.base import Access, Mount, Sandbox, is_under
from branchwise.env.shared_files import SharedFiles
from branchwise.env.sharing import Entry
from branchwise.env.shell import NESTED, Shell
from branchwise.process.command import Command
from branchwise.repo import git
from branchwise.repo.git.worktrees import usual_home

_MAX_PROCESSES = 2048
_PROGRAM_FOLDERS = ("bin", ".bin")  # of a shared environment


@dataclass(frozen=True)
class Confinement:
    """How one project's commands are confined on one machine."""

    shell: Shell
    sandbox: Sandbox
    entries: Sequence[Entry]
    toolchains: Sequence[str]  # the paths that the user's programs read
    aliases: Sequence[str]  # paths that lead into the checkout, perhaps by way of links
    token: TokenPlaces  # which no command gets
    private: Path  # holds the worktrees, and on a cluster's worker the files of other runs

    @classmethod
    async def of(cls, shell: Shell, scratch: Path, private: Path) -> "Confinement":
        """Work it out for this machine. `scratch` is the folder of the worktrees."""
        sandbox = await shell.chosen_sandbox()
        variables = {**os.environ, **shell.permissions.given_variables()}
        programs = []
        if sandbox.name != "none":
            programs = await toolchains.readable(variables, shell.pythons)
        if not sandbox.can_mount:
            programs += toolchains.harmless_git_settings()
        entries = await sharing.of_shares(shell, sandbox, scratch)
        entries += await sharing.of_home(shell, sandbox, scratch)
        paths = [*programs, os.environ.get("PWD", "/")]
        aliases = [path for path in paths if _leads_into(path, shell.checkout)]
        token = (
            await TokenPlaces.find(Path(shell.checkout)) if shell.is_from_issue else TokenPlaces()
        )
        programs = [path for path in programs if path not in aliases]
        return cls(shell, sandbox, entries, programs, aliases, token, private)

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
        if any(mount.is_scratch and mount.target == "/tmp" for mount in access.mounts):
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
                variables |= toolchains.scratch_variables(variables, shared.home, shared.temp)
            for toolchain in () if permissions.network else shell.toolchains:
                variables |= toolchain.offline
        variables = self.token.removed_from(variables, self.is_confining(permissions))
        for key in shell.keys:
            variables.pop(key, None)
        variables |= (shell.permissions | permissions).given_variables()
        for name, paths in shell.redirects.items():
            inherited = [variables[name]] if name.endswith("PATH") and variables.get(name) else []
            if str(root) != shell.checkout or not name.endswith("PATH"):
                variables[name] = os.pathsep.join([*(str(root / p) for p in paths), *inherited])
        variables |= self._for_environments(root, variables.get("PATH", os.defpath))
        return variables | {"PWD": str(root / shell.folder), NESTED: "1"}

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
        self, shared: SharedFiles, permissions: Permissions, hidden: Sequence[str] = ()
    ) -> Access:
        """Return what a command may touch. It cannot read the `hidden` paths of the project."""
        own = shared.access(hidden, with_home=not permissions.as_user)
        # git's history would give away a file that only the holdout may read.
        has_history = self.shell.committed_secrets.isdisjoint(hidden)
        lenders = shared.worktree.borrowed_objects() if has_history else {}
        alternates = [path for lender in lenders.values() for path in lender.alternates]
        # An allowed path, such as ~/.cache, may hold the other worktrees and the hidden files.
        others = [] if permissions.as_user else [str(self.private)]
        # It may also hold the later commits, or a token in the settings of git or of a submodule.
        is_sealed = self.shell.is_sealed and not permissions.as_user
        if self.shell.is_from_issue or is_sealed:
            others += [str(each.common) for each in shared.worktree.borrowed_objects().values()]
        others += [str(usual_home())] * is_sealed  # Another run may work on a later commit.
        access = replace(
            own,
            readable=[*own.readable, *self.toolchains, *alternates],
            denied=[*own.denied, *others, *self.token.paths],
            network=permissions.network,
            hosts=permissions.hosts,
            ports=permissions.ports,
        )
        objects = {str(folder): str(lender.objects) for folder, lender in lenders.items()}
        if self.sandbox.can_mount:
            return self._mounted(access, permissions, objects)
        return replace(
            access,
            readable=[*access.readable, *objects, *objects.values(), *permissions.read],
            writable=[*access.writable, *permissions.write],
            # Then a way back to the user's checkout fails loudly.
            denied=[*access.denied, *([] if permissions.as_user else [self.shell.checkout])],
        )

    def _mounted(self, access: Access, allowed: Permissions, objects: Mapping[str, str]) -> Access:
        """Add the user's permissions, where the worktree and the shares cover their checkout."""
        read, write = (
            [path for path in paths if not _leads_into(path, self.shell.checkout)]
            for paths in (allowed.read, allowed.write)
        )
        mounts = [mount for mount in access.mounts if mount.target not in write]
        mounts += [Mount(real, seen, is_writable=False) for seen, real in objects.items()]
        read, write = (
            [inner for path in paths for inner in _beneath_scratch(path, mounts)]
            for paths in (read, write)
        )
        return replace(
            access,
            readable=[*access.readable, *read, *allowed.untracked],
            writable=[*access.writable, *write],
            mounts=mounts,
            aliases=self.aliases,
        )


def _leads_into(path: str, folder: str) -> bool:
    return is_under(path, folder) or is_under(os.path.realpath(path), folder)


def _beneath_scratch(path: str, mounts: Sequence[Mount]) -> Iterator[str]:
    """Yield a path, and the real entries of the home and of /tmp if their scratch ones cover it."""
    yield path
    for folder in (mount.target for mount in mounts if mount.is_scratch):
        if is_under(folder, path):
            yield from (os.path.join(folder, name) for name in os.listdir(folder))
