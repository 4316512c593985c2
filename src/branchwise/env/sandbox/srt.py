"""Confine a command with Anthropic's sandbox runtime: Seatbelt on macOS, and bubblewrap on Linux.

Its library writes a shell line that confines a command, and the supervisor runs that line. Its
program `srt` would drop inherited descriptors, report a command that SIGTERM has killed as a
success, and take longer to start than most commands run.

On macOS, loopback is shared with the user, and a command can listen on any interface. A process
that clears its variables, starts a session and loses its parent between two polls is not ended. srt
must be installed by npm, since its library cannot be found behind the shims of pnpm or Volta.
"""

import contextlib
import json
import os
import re
import select
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from branchwise.env.sandbox import srt_settings
from branchwise.env.sandbox.base import Access, Sandbox
from branchwise.process.command import Command, Guard

PACKAGE = "@anthropic-ai/sandbox-runtime@0.0.78"
_SHELL = "/bin/bash"  # dash cannot name a descriptor above 9.
_SCRIPT = "BRANCHWISE_SCRIPT"  # the variable from which that shell starts the command
# srt forbids writes to .gitmodules, .git/hooks, .vscode and the like in its working folder, where
# on Linux it also leaves empty files of those names. It allows writes to two folders of its home.
_NEUTRAL_FOLDER = "/dev"
_PROXY = re.compile(r"(?i)(https?|ftp|all|no)_proxy")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_MAX_SECONDS, _MAX_CACHED, _LAST_SIGNAL = 60, 64, 31
_lines: dict[str, str] = {}  # by what was asked of srt; NUL stands for the scratch folder's name


@dataclass(frozen=True)
class Srt(Sandbox):
    node: str
    library: str
    path: str  # on which srt finds its own tools, and which never leads into a workspace
    is_mac: bool = os.uname().sysname == "Darwin"

    name = "srt"

    @classmethod
    def installed(cls) -> Iterator["Srt"]:
        """Yield each installation on the PATH. A program for subtitles is also called srt."""
        folders = dict.fromkeys(filter(os.path.isabs, [*os.get_exec_path(), "/usr/bin", "/bin"]))
        path = os.pathsep.join(folders)
        node = shutil.which("node", path=path)
        for program in (Path(folder, "srt") for folder in folders):
            library = Path(os.path.realpath(program)).with_name("index.js")
            if node and os.path.exists(program) and library.is_file():
                yield cls(node, str(library), path)

    def confined(self, command: Command, access: Access) -> Command:
        access = replace(access, hosts=()) if access.network else access
        return replace(command, guard=_Profile(self, access))

    def line(self, access: Access, scratch: str, stack: contextlib.ExitStack) -> tuple[str, str]:
        """Return a shell line that runs the script in `_SCRIPT`, and how that script must begin."""
        access, sockets = replace(access, writable=[*access.writable, scratch]), ""
        if access.hosts:
            # The proxy's sockets go here. The user's TMPDIR may be too long for their paths.
            sockets = stack.enter_context(tempfile.TemporaryDirectory(prefix="bw-", dir="/tmp"))
        if sockets and not self.is_mac:
            access = replace(access, readable=[*access.readable, sockets])
        settings, links = srt_settings.translated(access, self.is_mac)
        asked = {"library": self.library, "shell": _SHELL, "command": f'eval "${_SCRIPT}"'}
        request = json.dumps(
            {**asked, "settings": settings, "hasNetwork": access.network}, ensure_ascii=False
        )
        if sockets:
            return self._ask(request, stack, {"TMPDIR": sockets}), _making(links)
        return self._cached(request, os.path.basename(scratch) or "\0"), _making(links)

    def _cached(self, request: str, scratch_name: str) -> str:
        # On Linux, the line names each entry of the root folder in order to hide it.
        key = "\n".join([request.replace(scratch_name, "\0"), *os.listdir("/")])
        if key not in _lines:
            if len(_lines) >= _MAX_CACHED:
                _lines.clear()
            with contextlib.ExitStack() as stack:
                _lines[key] = self._ask(request, stack, {}).replace(scratch_name, "\0")
        return _lines[key].replace("\0", scratch_name)

    def _ask(self, request: str, stack: contextlib.ExitStack, variables: Mapping[str, str]) -> str:
        """Give srt its settings, which are in no file. It runs until `stack` is closed."""
        env = {name: value for name, value in os.environ.items() if _PROXY.fullmatch(name)}
        env |= {"PATH": self.path, "HOME": _NEUTRAL_FOLDER, **variables}
        errors = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        argv, pipe = [self.node, str(Path(__file__).with_suffix(".mjs"))], subprocess.PIPE
        node = stack.enter_context(
            subprocess.Popen(
                argv, cwd=_NEUTRAL_FOLDER, env=env, stdin=pipe, stdout=pipe, stderr=errors
            )
        )
        assert node.stdin and node.stdout
        with contextlib.suppress(BrokenPipeError):
            os.write(node.stdin.fileno(), f"{request}\n".encode())
        if not select.select([node.stdout], [], [], _MAX_SECONDS)[0]:
            node.kill()
        answer = json.loads(node.stdout.readline() or "{}")
        if "line" not in answer:
            errors.seek(0)
            raise OSError(answer.get("error") or _cause(errors.read()))
        return str(answer["line"])


@dataclass
class _Profile(Guard):
    """Run a command by srt's line, and tell the sandbox's own failures from the command's."""

    srt: Srt
    access: Access

    def prepare(self, command: Command, scratch: str, stack: contextlib.ExitStack) -> Command:
        line, preamble = self.srt.line(self.access, scratch, stack)
        self._started, writer = os.pipe()
        for end in (self._started, writer):
            stack.callback(os.close, end)
        os.set_blocking(self._started, False)
        self.descriptors, self.is_wrapper = [writer], not self.srt.is_mac
        variables = self._variables(command.env, scratch)
        script = f"""
            {preamble}
            unset {_SCRIPT} PATH
            cd {shlex.quote(command.cwd or scratch)} || exit
            unset OLDPWD
            {"".join(_export(name, value) for name, value in variables.items())}
            printf . >&{writer}
            exec -- {shlex.join(command.argv)} {writer}>&-
        """
        # The command's own variables, such as its PATH, take effect only inside the sandbox.
        env = {"PATH": self.srt.path, _SCRIPT: script}
        return replace(command, argv=["/bin/sh", "-c", f"exec {line}"], env=env, cwd="/")

    def _variables(self, given: Mapping[str, str], scratch: str) -> dict[str, str]:
        variables = dict(given)
        if self.access.hosts:  # srt has set the variables that lead to its proxy.
            variables = {name: value for name, value in given.items() if not _PROXY.fullmatch(name)}
            variables |= dict.fromkeys(("NO_PROXY", "no_proxy"), ",".join(self._reached_directly()))
        if self.srt.is_mac:
            # git dies of a file of settings that it may not read. Apple's git, cc and python3 keep
            # a cache in the user's own temporary folder, unless they are given another place.
            variables |= {"GIT_CONFIG_NOSYSTEM": "1", "xcrun_db": f"{scratch}/.xcrun_db"}
        return variables

    def _reached_directly(self) -> Sequence[str]:
        """List the hosts that need no proxy. On Linux, the user's loopback does need it."""
        hosts = {host.rpartition(":")[0].strip("[]") for host in self.access.hosts}
        return [name for name in _LOOPBACK if self.srt.is_mac or name not in hosts]

    def status(self, code: int, stderr: bytes) -> int:
        """Return the command's own status. bubblewrap reports a signal as a shell does."""
        try:
            os.read(self._started, 1)
        except BlockingIOError:
            raise OSError(_cause(stderr)) from None
        return 128 - code if self.is_wrapper and 128 < code <= 128 + _LAST_SIGNAL else code


def _making(links: Sequence[str]) -> str:
    """Write the lines that make these links. On Linux, a hidden folder is empty and writable."""
    commands = [["mkdir", "-p", *map(os.path.dirname, links)]] if links else []
    commands += [["ln", "-sT", "--", os.readlink(link), link] for link in links]
    return "".join(f"command -p {shlex.join(command)} 2>&-\n" for command in commands)


def _export(name: str, value: str) -> str:
    """Write the line that sets a variable. A shell cannot pass on one whose name is no word."""
    # srt gives Java the options by which it finds the proxy, and on macOS the loopback.
    kept = f'"${{{name}:+${name} }}"' if name == "JAVA_TOOL_OPTIONS" else ""
    return f"command export -- {shlex.quote(name)}={kept}{shlex.quote(value)} 2>&-\n"


def _cause(stderr: bytes) -> str:
    return stderr.decode(errors="replace").strip()[-500:] or "srt gave no answer"
