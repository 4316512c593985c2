"""Run the embedded llama.cpp server as a child process.

The process reads one line of JSON options from stdin, prints one line with its URL or an error, and
exits when stdin closes.
"""

import json
import os
import sys
import tempfile
import threading
from pathlib import Path

import psutil

from branchwise.engine.errors import InputError
from branchwise.engine.text import one_line
from branchwise.process.pool import cores

_DEFAULT_CONTEXT = 8192  # tokens for each call


def _exit_at_eof() -> None:
    sys.stdin.buffer.read()
    os._exit(0)


def _threads() -> int:
    allowed = cores()
    return min(allowed, max(2, psutil.cpu_count(logical=False) or allowed))


def _serve(path: Path, key: str, slots: int, context: int) -> object:
    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path = str(path)
    params.hostnames, params.port, params.api_keys = ["127.0.0.1"], 0, [key]
    params.n_parallel, params.n_ctx = slots, slots * context
    params.n_predict = context // 2  # for outside agents, which set no limit
    params.ui, params.verbosity, params.cache_ram_mib = False, 1, 1024
    params.slot_save_path = "/dev/fd/"
    for cpu in (params.cpuparams, params.cpuparams_batch):
        cpu.n_threads, cpu.poll = _threads(), 0
    with tempfile.TemporaryFile() as logs:
        os.dup2(logs.fileno(), 1)
        os.dup2(logs.fileno(), 2)
        try:
            return xllamacpp.Server(params)
        except RuntimeError as error:
            logs.seek(0)
            cause = one_line(logs.read().decode(errors="replace") or str(error), 300)
            raise InputError(f"llama.cpp cannot load {path}: {cause} Use another file.") from None


def main() -> None:
    options = json.loads(sys.stdin.buffer.readline())
    threading.Thread(target=_exit_at_eof, daemon=True).start()
    with open(os.dup(1), "w") as output:
        os.dup2(2, 1)
        try:
            from branchwise.models.embedded.weights import gguf_file

            context = options["context"] or _DEFAULT_CONTEXT
            path = gguf_file(options["weights"])
            server = _serve(path, options["key"], options["slots"], context)
            status = {"url": getattr(server, "listening_address")}  # noqa: B009
        except InputError as error:
            status = {"refused": str(error)}
        except Exception as error:
            cause = one_line(str(error), 300)
            status = {"failed": f"Cannot get the model {options['weights']}: {cause}"}
        print(json.dumps(status), file=output)
    threading.Event().wait()
