"""The embedded server's process. It reads its orders, answers once, and lives until EOF."""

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

CONTEXT = 8192  # the tokens that each call has by default


def _until_eof() -> None:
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
    orders = json.loads(sys.stdin.buffer.readline())
    threading.Thread(target=_until_eof, daemon=True).start()
    with open(os.dup(1), "w") as answer:
        os.dup2(2, 1)
        try:
            from branchwise.models.embedded.weights import gguf_file

            context = orders["context"] or CONTEXT
            server = _serve(gguf_file(orders["weights"]), orders["key"], orders["slots"], context)
            said = {"url": getattr(server, "listening_address")}  # noqa: B009
        except InputError as error:
            said = {"refused": str(error)}
        except Exception as error:
            cause = one_line(str(error), 300)
            said = {"failed": f"Cannot get the model {orders['weights']}: {cause}"}
        print(json.dumps(said), file=answer)
    threading.Event().wait()
