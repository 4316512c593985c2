import functools
import os
import signal
import subprocess

import pytest
from github_mock import GitHub
from hypothesis import HealthCheck, settings
from scripted import Server
from vendors import KEY, Vendor

from branchwise.models.endpoint import PROVIDERS

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# A background shell ignores Ctrl-C, and nohup a hang-up. Tested commands would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
os.environ.pop("PYTHONUNBUFFERED", None)  # Users' output is buffered.


@functools.cache
def bubblewrap_works():
    trial = "bwrap --unshare-all --ro-bind / / --proc /proc true"
    return subprocess.run(trial, shell=True, capture_output=True).returncode == 0


def pytest_runtest_setup(item):
    """Skip a test that names bubblewrap in a mark or a parameter, where that does not work."""
    parameters = item.name.partition("[")[2]
    needs_it = item.get_closest_marker("bubblewrap") or "bubblewrap" in parameters
    if needs_it and not os.environ.get("CI") and not bubblewrap_works():
        pytest.skip("needs bubblewrap")


@pytest.fixture(autouse=True)
def own_folder(request, tmp_path, monkeypatch):
    """Each test works in a folder of its own, whose name has a space and an accent."""
    for name in list(os.environ):
        if name.startswith("BRANCHWISE_") or name.endswith(("_API_KEY", "_BASE_URL")):
            monkeypatch.delenv(name)
    for name in ("work é", "temp"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "work é")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temp"))
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"):  # not the tester's logins
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
    if not request.node.get_closest_marker("model"):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def serve():
    servers = []

    def start(script, port=0):
        servers.append(Server((lambda body: script) if isinstance(script, str) else script, port))
        return servers[-1]

    yield start
    for server in servers:
        server.server_close()


@pytest.fixture
def vendor(monkeypatch):
    """Starts an imitation of a vendor's own API, and moves that provider's address to it."""
    servers = []

    def start(provider, script):
        servers.append(Vendor((lambda body: script) if isinstance(script, str) else script))
        monkeypatch.setenv(f"{provider.upper()}_BASE_URL", servers[-1].url)
        monkeypatch.setenv(PROVIDERS[provider].variable, KEY)
        return servers[-1]

    yield start
    for server in servers:
        server.server_close()


@pytest.fixture
def github(tmp_path, monkeypatch):
    """Starts a mock of GitHub, and points `gh` and git at it, with none of the tester's logins."""
    mock = GitHub(tmp_path / "github")
    for name in [name for name in os.environ if name.startswith(("GH_", "GITHUB_"))]:
        monkeypatch.delenv(name)
    for name, value in mock.variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", str(mock.folder / "bin"), prepend=os.pathsep)
    yield mock
    mock.close()
