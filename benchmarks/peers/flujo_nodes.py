# /// script
# requires-python = ">=3.13"
# dependencies = ["flujo", "opentelemetry-api<1.40"]
# ///
"""CPU time per node in Flujo's TreeSearchStep: five children a node, free callbacks, no goal.

    flujo_nodes.py NODES {memory,sqlite}

With sqlite it takes over 30 ms a node and slows as it grows: keep NODES near 100.
"""

import asyncio
import hashlib
import itertools
import json
import os
import sys
import tempfile
import time
from pathlib import Path

from flujo.application.runner import Flujo
from flujo.domain.dsl.tree_search import TreeSearchStep
from flujo.domain.models import PipelineContext
from flujo.state.backends.sqlite import SQLiteBackend
from flujo.testing.utils import gather_result

nodes, store = int(sys.argv[1]), sys.argv[2]
numbers = itertools.count()
evaluated = 0


async def proposer(prompt: str) -> list[dict]:
    return [{"n": next(numbers)} for _ in range(5)]


async def evaluator(prompt: str) -> float:
    global evaluated
    evaluated += 1
    state = prompt.split("Candidate:", 1)[1].strip().splitlines()[0]
    return int.from_bytes(hashlib.blake2b(state.encode(), digest_size=4).digest()) / 2**32 * 0.99


async def main(folder: str) -> None:
    step = TreeSearchStep(
        name="nodes",
        proposer=proposer,
        evaluator=evaluator,
        branching_factor=5,
        beam_width=nodes,
        max_depth=nodes,
        max_iterations=nodes // 5,
        goal_score_threshold=1.0,
    )
    backend = SQLiteBackend(Path(folder) / "state.db") if store == "sqlite" else None
    options = {"state_backend": backend} if backend else {"persist_state": False}
    runner = Flujo(step, context_model=PipelineContext, **options)
    started = time.process_time()
    await gather_result(runner, {"n": -1}, initial_context_data={"initial_prompt": "grow"})
    cost = (time.process_time() - started) / evaluated * 1e6
    print(
        json.dumps({"peer": f"flujo {store}", "nodes": evaluated, "us_per_node": cost}), flush=True
    )
    if backend:
        await backend.close()


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    asyncio.run(main(folder))
