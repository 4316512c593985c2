"""What is particular to srt, and the profile that it writes for macOS."""

import contextlib
import http.server
import os
import re
import shlex
import sys
import threading
from dataclasses import replace
from pathlib import Path

import pytest
from support import write

from branchwise.engine.errors import Outage
from branchwise.engine.tasks import block_on
from branchwise.env.sandbox import srt_settings
from branchwise.env.sandbox.base import Access
from branchwise.env.sandbox.srt import Srt
from branchwise.process import pool
from branchwise.process.command import MIB, Command, Limits

pytestmark = pytest.mark.slow
AS_ON_A_MAC = "data:text/javascript,Object.defineProperty(process,'platform',{value:'darwin'})"
NOTHING = Access()


@pytest.fixture
def srt():
    return next(Srt.installed())


def run(srt, *argv, access=NOTHING, cwd=None, **env):
    command = Command(argv, {"PATH": os.defpath} | env, cwd, files={}, limits=Limits(30, MIB))
    return block_on(pool.run(srt.confined(command, access)))


def test_arguments_variables_and_statuses_are_the_commands_own(srt):
    words = ["", "a b", "it's", '"$HOME" `id` !x \\', "*", "\n", "--debug", "é\udcff"]
    assert run(srt, "printf", r"%s\0", *words).stdout.split(b"\0")[:-1] == [
        *map(os.fsencode, words)
    ]
    given = {"ODD": words[3], "JAVA_TOOL_OPTIONS": "-Da=b", "HTTP_PROXY": "mine", "not-a-word": ""}
    seen = dict(line.split("=", 1) for line in run(srt, "env", **given).output.splitlines())
    assert seen.items() >= (given | {"TMPDIR": "."}).items() - {("not-a-word", "")}
    assert seen.keys() - given.keys() <= {
        "PATH",
        "PWD",
        "SHLVL",
        "_",
        "TMPDIR",
        "BRANCHWISE_REPORT_FD",
    }
    assert [run(srt, "sh", "-c", line).code for line in ("kill $$", "exit 1")] == [-15, 1]


def test_its_own_failure_is_no_result(srt, tmp_path):
    write({"bwrap": "#!/bin/sh\necho no namespaces >&2; exit 1"}, tmp_path)
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(Outage, match="no namespaces"):
        run(replace(srt, path=f"{tmp_path}:{srt.path}"), "true")
    with pytest.raises(Outage, match="Invalid domain pattern"):
        run(srt, "true", access=Access(hosts=["no host:1"]))
    assert run(srt, "/bin/true", PATH=str(tmp_path)).ok


def test_a_workspace_is_wholly_the_commands_even_in_a_readable_folder(srt, tmp_path):
    write({"a": "a", "own/.git/hooks/h": "", "no/b": "b", "no/yes/c": "c"}, tmp_path)
    top, own = str(tmp_path), str(tmp_path / "own")
    access = Access([top, f"{top}/no/yes"], [own], [f"{top}/no"])
    line = "ls -A; mkdir .vscode && touch .gitmodules .git/hooks/h && cat ../a ../no/b ../no/yes/c"
    assert run(srt, "sh", "-c", line, access=access, cwd=own).stdout == b".git\nac"


def test_links_lead_to_an_allowed_path_and_show_nothing_else(srt, tmp_path):
    write({"real/f": "mine", "real/other": "other"}, tmp_path)
    for link, target in {"first": "folder/f", "folder": tmp_path / "real"}.items():
        (tmp_path / link).symlink_to(target)
    paths = f"{tmp_path}/first", f"{tmp_path}/folder/other"
    assert run(srt, "cat", *paths, access=Access(paths[:1])).stdout == b"mine"


def test_a_wildcard_in_a_path_allows_nothing_else(srt, tmp_path):
    write({"a[1]*/f": "mine", "a1/f": "other"}, tmp_path)
    odd = str(tmp_path / "a[1]*")
    assert run(srt, "cat", f"{odd}/f", f"{tmp_path}/a1/f", access=Access([odd])).stdout == b"mine"
    with pytest.raises(Outage, match="cannot allow writes"):
        run(srt, "true", access=Access(writable=[odd]))
    write({"a(1)x/f": ""}, tmp_path)
    with pytest.raises(Outage, match="cannot tell"):
        run(srt, "true", access=Access([odd]))


def test_only_the_named_hosts_can_be_reached(srt):
    with contextlib.ExitStack() as stack:
        ports = []
        for _ in range(2):
            server = http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler)
            threading.Thread(target=stack.enter_context(server).serve_forever, args=[0.01]).start()
            stack.callback(server.shutdown)
            ports.append(server.server_port)
        code = (
            f"import urllib.request as web\nfor port in {ports}:\n"
            "  try: web.urlopen(f'http://127.0.0.1:{port}')\n"
            "  except web.HTTPError as error: print(error.code)"
        )
        access = Access([sys.base_prefix], hosts=[f"127.0.0.1:{ports[0]}", "*.example.test:443"])
        outcome = run(srt, os.path.realpath(sys.executable), "-c", code, access=access)
    assert outcome.output.split() == ["501", "403"]  # The server knows no GET; the proxy refuses.


class Seatbelt:
    """Read the profile that srt writes for macOS. The last rule that matches decides."""

    def __init__(self, srt, access, scratch):
        write({"node": f'#!/bin/sh\nexec {srt.node} --import "{AS_ON_A_MAC}" "$@"'})
        os.chmod("node", 0o755)
        mac = replace(srt, node=os.path.abspath("node"), is_mac=True)
        words = shlex.split(mac.line(access, str(scratch), contextlib.ExitStack())[0])
        self.text = words[words.index("/usr/bin/sandbox-exec") + 2]

    def allows(self, operation, path):
        verdict = "deny"
        for rule in re.split(r"\n(?=\()", self.text):
            action, *operations = re.match(r"\(([^()]*)", rule)[1].split()
            if {operation, f"{operation[:9]}*", f"{operation[:10]}*"} & {*operations}:
                filters = re.findall(r'\((subpath|literal|regex) #?"(.*?)"\)', rule)
                if rule == "(allow file-read*)" or any(_match(*f, str(path)) for f in filters):
                    verdict = action
        return verdict == "allow"


def _match(kind, value, path):
    if kind == "regex":
        return re.search(value.replace("\\\\", "\\"), path)
    return Path(path).is_relative_to(value) if kind == "subpath" else path == value


def test_the_profile_for_macos(srt, tmp_path):
    names = ["own/f", "scratch/f", "open/f", "open/no/f", "open/no/yes/f", "real/f", "a[1]/d/f"]
    write(dict.fromkeys([*names, "a[1]/.env", "private"], ""), top := tmp_path / "top")
    (top / "link").symlink_to("real")
    readable, denied = ["open", "open/no/yes", "link/f", "a[1]"], ["open/no", "a[1]/.env"]
    access = Access(*([str(top / p) for p in paths] for paths in (readable, ["own"], denied)))
    profile = Seatbelt(srt, access, top / "scratch")
    tried = [*names, "a[1]/.env", "private", "link", "real/other"]
    unreadable = [name for name in tried if not profile.allows("file-read-data", top / name)]
    assert unreadable == ["open/no/f", "a[1]/.env", "private", "real/other"]
    for path in ("/usr/bin/env", "/dev/urandom", "/dev/ttys001", "/"):
        assert profile.allows("file-read-data", path)
    for path in ("/Users/me/.ssh/id", "/private/tmp/x", "/Library/Keychains/System.keychain"):
        assert not profile.allows("file-read-data", path)
    own = ["own/f", "own/.gitmodules", "own/r/.git/hooks/h", "own/r/.git/config", "scratch/f"]
    tried = [*own, "open/f", "private", "/tmp/claude/f"]
    assert [name for name in tried if profile.allows("file-write-data", top / name)] == own
    assert [profile.allows("file-write-unlink", top / p) for p in ("own/f", "own")] == [True, False]
    sockets = re.findall(r'network-outbound \(remote unix-socket \(subpath "(.*)"', profile.text)
    assert sockets == [str(top / "own"), str(top / "scratch")]
    assert re.findall(r'network-outbound \(remote ip "(.*)"', profile.text) == ["localhost:*"]
    assert "(allow network*)" not in profile.text


def test_macos_with_the_network_and_the_right_to_read(srt, tmp_path):
    write({"a[1]/f": ""}, tmp_path)
    access = Access(["/"], [str(tmp_path / "a[1]")], network=True)
    profile = Seatbelt(srt, access, tmp_path / "temp")
    assert all(part in profile.text for part in ("(allow network*)", "trustd", "DNSConfiguration"))
    assert profile.allows("file-read-data", "/Users/me/notes")
    written = [profile.allows("file-write-data", tmp_path / p) for p in ("a[1]/d/f", "a1/f")]
    assert written == [True, False]


def test_the_system_of_a_mac_is_readable_by_its_real_paths(tmp_path, monkeypatch):
    write({"private/var/select/sh": "", "Xcode-beta.app/cc": ""}, tmp_path)
    (tmp_path / "var").symlink_to("private/var")
    monkeypatch.setattr(
        srt_settings, "_MAC_SYSTEM", [f"{tmp_path}/var/select", f"{tmp_path}/X*.app"]
    )
    allowed = srt_settings.translated(NOTHING, is_mac=True).settings["filesystem"]["allowRead"]
    found = {os.path.relpath(path, tmp_path) for path in allowed if path.startswith(str(tmp_path))}
    assert found == {"private/var/select", "var", "Xcode-beta.app"}
