"""The tests marked `model` use the real embedded model: `make test-model`."""

import hashlib
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest
from support import ROOT, cli, refusal, result, started, until, write

from branchwise import InputError
from branchwise.models.embedded.weights import choose_gguf

EXAMPLE = ["solve", ROOT / "examples/solve/task.md", "--tests", ROOT / "examples/solve/tests.py"]


def test_choosing_among_gguf_files():
    parts = ["big-Q4_K_M-00001-of-00002.gguf", "big-Q4_K_M-00002-of-00002.gguf"]
    files = ["README.md", "a-mmproj-Q4_K_M.gguf", "big-Q8_0.gguf", *parts]
    assert choose_gguf(files, "") == parts
    assert choose_gguf(files, "q8_0") == ["big-Q8_0.gguf"]
    assert choose_gguf(["model.safetensors"], "") == []
    with pytest.raises(InputError, match=r"big-Q8_0\.gguf"):
        choose_gguf(files, "Q2_K")


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A model hub on loopback, whose one repository, owner/model-GGUF, holds the given files."""
    files = {}

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_GET(self):
            listing = [
                {"type": "file", "path": n, "size": len(d), "oid": "1"} for n, d in files.items()
            ]
            data = files.get(self.path.rpartition("/")[2]) or json.dumps(listing).encode()
            known = "owner/model-GGUF" in self.path
            data = data if known else b"{}"
            self.send_response(200 if known else 404)
            self.send_header("X-Error-Code", "RepoNotFound")
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", hashlib.sha1(data[:1000]).hexdigest())
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(data)

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
        yield files
        server.shutdown()


def test_an_unknown_repository_and_a_broken_file_are_refused(hub):
    assert "no open model 'owner/nothing'" in refusal(*EXAMPLE, "--model", "local/owner/nothing")
    hub["model-Q4_K_M.gguf"] = b"not a model"
    message = refusal(*EXAMPLE, "--model", "local/owner/model-GGUF")
    assert "llama.cpp cannot load" in message
    assert "model-Q4_K_M.gguf" in message


@pytest.mark.model
def test_a_repository_of_gguf_files(request, monkeypatch, tmp_path):
    program = (
        "from branchwise.models import endpoint as e;"
        " from branchwise.models.embedded import weights;"
        " print(weights.gguf_file(e.DEFAULT_WEIGHTS))"
    )
    path = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    request.getfixturevalue("hub")["model-Q8_0.gguf"] = Path(path.stdout.strip()).read_bytes()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    assert "answered" in cli("doctor", "--model", "local/owner/model-GGUF").stdout


@pytest.mark.model
def test_it_solves_a_task_and_the_run_can_be_distilled():
    write({"task.md": "Write add(a, b), which adds two numbers.\n\n>>> add(2, 3)\n5\n"})
    solved = result("solve", "task.md", "--workers", 1)
    assert (solved["status"], solved["usage"]["usd"]) == ("solved", 0)
    assert len(result("distill")["prompt"]) > 20


@pytest.mark.model
def test_its_server_dies_with_the_run():
    with started(*EXAMPLE) as process:
        until(lambda: list(Path().rglob("journal.jsonl")), seconds=280)
        children = psutil.Process(process.pid).children()
        server = next(child for child in children if "embedded.serve" in " ".join(child.cmdline()))
        assert {c.laddr.ip for c in server.net_connections() if c.status == "LISTEN"} == {
            "127.0.0.1"
        }
        process.kill()
    until(lambda: not server.is_running() or server.status() == "zombie")


@pytest.mark.model
def test_tree_of_thoughts():
    example = [sys.executable, ROOT / "examples/tree_of_thoughts.py"]
    assert "Best: " in subprocess.run(example, capture_output=True, text=True, check=True).stdout
