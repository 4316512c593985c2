"""Writes a repair set for `bench`: HumanEval's reference solutions, each with a seeded bug.

    mutants.py HumanEval.jsonl > repairs.jsonl

The file needs `visible_tests`. A bug is kept only if a visible test shows it.
"""

import argparse
import ast
import asyncio
import copy
import json
from collections.abc import Iterator
from pathlib import Path
from random import Random

from branchwise.env.sandbox.python import PythonSandbox
from branchwise.evaluators.program import suite
from branchwise.evaluators.program.grading import Grading
from branchwise.evaluators.program.task import Task
from branchwise.process.command import Limits

TWO = "two bugs"
KINDS = ["comparison", "operator", "constant", "condition", "variable", "missing line", TWO]
SWAPS = {
    ast.Lt: [ast.LtE, ast.Gt], ast.LtE: [ast.Lt, ast.GtE], ast.Gt: [ast.GtE, ast.Lt],
    ast.GtE: [ast.Gt, ast.LtE], ast.Eq: [ast.NotEq], ast.NotEq: [ast.Eq], ast.In: [ast.NotIn],
    ast.NotIn: [ast.In], ast.Is: [ast.IsNot], ast.IsNot: [ast.Is], ast.Add: [ast.Sub],
    ast.Sub: [ast.Add], ast.Mult: [ast.Add], ast.Div: [ast.Mult], ast.FloorDiv: [ast.Mod],
    ast.Mod: [ast.FloorDiv], ast.And: [ast.Or], ast.Or: [ast.And],
}  # fmt: skip


def _with(node, **fields):
    changed = copy.copy(node)
    vars(changed).update(fields)
    return ast.unparse(changed)


def _rewrites(node, names: list[str]) -> Iterator[tuple[str, str]]:
    """Each kind of bug that this node can have, and the text that then replaces it."""
    if isinstance(node, ast.Compare):
        for swap in SWAPS.get(type(node.ops[0]), ()):
            yield "comparison", _with(node, ops=[swap(), *node.ops[1:]])
    if isinstance(node, ast.BinOp | ast.AugAssign | ast.BoolOp):
        for swap in SWAPS.get(type(node.op), ()):
            yield (
                "condition" if isinstance(node, ast.BoolOp) else "operator",
                _with(node, op=swap()),
            )
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        yield "condition", ast.unparse(node.operand)
    if isinstance(node, ast.Constant) and type(node.value) is bool:
        yield "condition", str(not node.value)
    if isinstance(node, ast.Constant) and type(node.value) is int:
        yield from (("constant", str(node.value + step)) for step in (1, -1))
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id in names:
        yield from (("variable", name) for name in names if name != node.id)
    is_call = isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
    if is_call or isinstance(node, ast.Assign | ast.AugAssign | ast.Break | ast.Continue):
        yield "missing line", ""


def mutants(code: str, first_line: int = 1) -> Iterator[tuple[str, str]]:
    """Each kind, with the code. Only one line of a function changes."""
    lines = code.split("\n")
    for function in ast.walk(ast.parse(code)):
        if not isinstance(function, ast.FunctionDef):
            continue
        nodes = [node for statement in function.body for node in ast.walk(statement)]
        stored = (n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
        names = sorted({*stored, *(argument.arg for argument in function.args.args)})
        for node in nodes:
            if getattr(node, "lineno", 0) < first_line or node.lineno != node.end_lineno:
                continue
            line = lines[node.lineno - 1].encode()
            for kind, text in _rewrites(node, names):
                new = line[: node.col_offset].decode() + text + line[node.end_col_offset :].decode()
                kept = [new] if text else []
                yield kind, "\n".join([*lines[: node.lineno - 1], *kept, *lines[node.lineno :]])


def parses(code: str) -> bool:
    try:
        compile(code, "mutant", "exec")
    except SyntaxError:
        return False
    return True


async def fails(code: str, tests: list[str]) -> bool:
    task = Task("", "\n".join(tests), examples=False)
    sandbox = PythonSandbox(limits=Limits(seconds=2, output=2**20, memory=2**30))
    return bool((await Grading(sandbox, task, suite.build(task), code)())["failures"])


async def _bug(row: dict, kinds: list[str], rng: Random) -> tuple[str, str] | None:
    """Of the first kind that the tests can show."""
    reference, visible = row["prompt"] + row["canonical_solution"], row["visible_tests"]
    body = row["prompt"].count("\n") + 1
    found = [pair for pair in mutants(reference, body) if parses(pair[1])]
    rng.shuffle(found)
    for wanted in kinds:
        for kind, code in found:
            if wanted not in (kind, TWO) or not await fails(code, visible):
                continue
            if wanted != TWO:
                return kind, code
            changed = set(code.split("\n")) - set(reference.split("\n"))
            second = [
                c for _, c in mutants(code, body) if parses(c) and changed < set(c.split("\n"))
            ]
            for both in rng.sample(second, len(second)):
                if changed and await fails(both, visible):
                    return TWO, both
    return None


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("humaneval", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    for number, line in enumerate(given.humaneval.read_text().splitlines()):
        row, rng = json.loads(line), Random(f"{given.seed}/{number}")
        kinds = rng.sample(KINDS, len(KINDS))
        if row["visible_tests"] and (bug := await _bug(row, kinds, rng)):
            hidden = [row["test"], f"check({row['entry_point']})"]
            task = {name: row[name] for name in ("task_id", "prompt", "visible_tests")}
            print(json.dumps(task | {"hidden_tests": hidden, "bug": bug[0], "start": bug[1]}))


if __name__ == "__main__":
    asyncio.run(main())
