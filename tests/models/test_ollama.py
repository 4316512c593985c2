"""Real Ollama at its default context, with the embedded model's weights. It must be on the PATH."""

import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from support import ASSERTS, cli, result, until, write

from branchwise import Model, search
from branchwise.engine.journal.history import History
from branchwise.models.embedded.weights import gguf_file
from branchwise.models.endpoint import DEFAULT_WEIGHTS

pytestmark = [
    pytest.mark.model,
    pytest.mark.timeout(900),
    pytest.mark.skipif(not shutil.which("ollama"), reason="needs ollama"),
]
TEMPLATE = (
    "{{ range .Messages }}<|start_of_role|>{{ .Role }}<|end_of_role|>{{ .Content }}"
    "<|end_of_text|>\n{{ end }}<|start_of_role|>assistant<|end_of_role|>"
)


@pytest.fixture
def ollama_log(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{spare.getsockname()[1]}")
    write({"Modelfile": f'FROM {gguf_file(DEFAULT_WEIGHTS)}\nTEMPLATE """{TEMPLATE}"""'})
    env, log = os.environ | {"HOME": str(tmp_path), "OLLAMA_NO_CLOUD": "1"}, tmp_path / "log"
    with (
        log.open("w") as file,
        subprocess.Popen(["ollama", "serve"], env=env, stderr=file) as server,
    ):
        try:
            until(lambda: "Listening on" in log.read_text())
            subprocess.run(["ollama", "create", "tiny"], env=env, check=True, capture_output=True)
            yield log
        finally:
            server.terminate()


def test_a_long_prompt_is_fitted_or_refused(ollama_log):
    assert "context 4,096" in cli("doctor", "--model", "ollama/tiny").stdout
    write({"tests.py": ASSERTS + f"assert double(4) == 8  # {'a remark ' * 4000}\n"})
    task = "solve", "Write double(x), which doubles x.", "--tests", "tests.py", "--workers", 1
    ended = result(*task, "--model", "ollama/tiny", "--budget-nodes", 1, code=None)
    assert 0 < ended["usage"]["input_tokens"] < 4096
    write({"start.py": "".join(f"def f{n}(x):\n    return x + {n}\n" for n in range(700))})
    flags = "--model", "ollama/tiny", "--budget-nodes", 1
    ended = result(*task, *flags, "--start", "start.py", code=None)
    assert 0 < ended["usage"]["input_tokens"] < 4096
    refused = cli("solve", "Write double(x). " * 2000, *task[2:], *flags, code=2)
    assert "OLLAMA_CONTEXT_LENGTH" in refused.stderr
    assert "truncating input" not in ollama_log.read_text()


def test_a_reply_to_a_prompt_that_was_cut_all_the_same_is_discarded(ollama_log, monkeypatch):
    monkeypatch.setenv("BRANCHWISE_MAX_REPLY", "48")
    model, dense = Model("ollama/tiny"), "1 " * 2200 + "\nSay OK."  # a token for each character
    search(0, lambda node: [], lambda node: len(model.ask(dense)), run_dir="run")
    (call,) = History.read(Path("run"), calls=True).calls
    assert "characters left out" in call["request"]["prompt"]
    assert ollama_log.read_text().count("truncating input") == 1
