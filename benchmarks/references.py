"""The sandbox's verdict on each reference solution, and on each body that returns None.

python benchmarks/references.py HumanEval.jsonl
"""

import asyncio
import sys
from pathlib import Path

from branchwise.env.sandbox.python import PythonSandbox
from branchwise.evaluators.program import suite
from branchwise.evaluators.program.grading import Grading
from branchwise.jobs.bench import tasks


async def passes(task, code):
    return not (await Grading(PythonSandbox(), task.hidden, suite.build(task.hidden), code)())[
        "failures"
    ]


async def main():
    every = tasks.read(Path(sys.argv[1]))
    right = await asyncio.gather(*(passes(task, task.reference) for task in every))
    empty = await asyncio.gather(*(passes(t, f"{t.hidden.task}\n    return None") for t in every))
    print(
        f"Of {len(every)} tasks, {sum(right)} references pass, and {empty.count(False)} empty"
        " bodies fail."
    )
    sys.exit(not all(right) or any(empty))


asyncio.run(main())
