"""Runs that are killed midway, for later versions to resume.

    PYTHONPATH=tests:benchmarks python tests/release/cut_runs.py PYTHON FOLDER NAME...

stores those runs under FOLDER, both cut off and ended, as the release that PYTHON has installed
makes them.
"""

import itertools
import json
import os
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

import projects
from projects import FILES
from scripted import STALL, Server, answers_in, calling, prompt_of
from support import ASSERTS, CRITIQUE, git, repository, until, write, wrong

improving = partial(projects.improving, leaves_marks=False)  # which a release has no flag for
PLACE = "/tmp/stored-run"  # the stored journals name it
PLUGIN = """
from branchwise.strategies import SearchStrategy, register_strategy

@register_strategy("mine")
class Mine(SearchStrategy):
    def run(self, context, budget_progress):
        schema = {"type": "object", "properties": {"ideas": {"type": "array", "maxItems": 1}}}
        idea = self.llm.ask(f"An idea at {budget_progress:.0f}%?", schema)["ideas"][0]
        best = self.get_best_experiment()
        self._implement_n_debug(idea, context, 0, "mine", best and best.branch_name)
"""
DRIVER = """
import json, pathlib, sys
from branchwise import Model, strategies

class Value(strategies.ProblemHandler):
    def run(self, path):
        return strategies.ProblemRunResult(int(pathlib.Path(path, "value.txt").read_text()))

    def get_problem_context(self):
        return "Raise the value."

strategy = strategies.SearchStrategyFactory.create(sys.argv[1], Value(), Model(), run_dir="../run")
for progress in (0, 40, 80):
    strategy.run(strategies.ContextData("Raise the value."), progress)
assert [result.node_id for result in strategy.history] == [1, 2, 3]
strategy.close()
"""
STEP = """
import asyncio
from branchwise import Model
from branchwise.step import Runner, TreeSearchStep, gather_result

step = TreeSearchStep("stored", Model(), Model(), branching_factor=2, max_iterations=3)
assert asyncio.run(gather_result(Runner(step, run_dir="../run"), "start")).success
"""
TYPED = """
from dataclasses import dataclass
from branchwise import Budget, Evaluation, Model, Pareto, load, search

@dataclass
class Route:
    stops: tuple[str, ...] = ()

def extend(node):
    return [Route((*node.state.stops, Model().ask(f"After {node.state.stops}?")[-9:]))]

def evaluate(node):
    count = len(node.state.stops)
    return Evaluation(count, {"stops": count}, {"cost": 2 * count}, {"odd": count % 2})

result = search(Route(), extend, evaluate, Pareto(), Budget(nodes=6), run_dir="../run")
assert result.best.state == load("../run", state_type=Route).best.state
assert type(result.best.state.stops) is tuple
"""
TASKS = "\n".join(
    json.dumps({"task_id": n, "prompt": n, "visible_tests": [ASSERTS], "hidden_tests": [ASSERTS]})
    for n in ("Double.", "Twice.")
)
OUTSIDE = {
    "tests.py": ASSERTS,
    "tasks.jsonl": TASKS,
    "mine.py": PLUGIN,
    "driver.py": DRIVER,
    "step.py": STEP,
    "typed.py": TYPED,
    "pairs.yaml": "search_strategy: {params: {experimentation_per_run: 2}}",
}


class CutRun(NamedTuple):
    arguments: list  # of Python
    answers: int  # that the model gives before the kill
    committed: dict = FILES
    uncommitted: dict | None = None


def command(*arguments):
    return ["-m", "branchwise", *map(str, arguments), "--run-dir", "../run", "--workers", "1"]


def solve(strategy):
    flags = ["--tests", "../tests.py", "--strategy", strategy, "--budget-nodes", 5]
    return command("solve", "Write double.", *flags)


def improve(*flags):
    return command(*improving(*flags, agent=None, nodes=4))


ADDING = {
    "value.txt": "10\n",
    "other.txt": "0\n",
    "measure.sh": "expr $(cat value.txt) + $(cat other.txt)\n",
}
PATCH = ["solve", "Reach twelve.", "--check", "test $(cat value.txt) = 12", "--edit", "value.txt"]
MERGING = improving("--hint", "Try either file.", "--seed", 2, agent=None, nodes=8)

RUNS = {
    "patch-conversation": CutRun(
        command(*PATCH), 2, uncommitted={"value.txt": "11\n", "notes.md": "Mine.\n"}
    ),
    "improve-merge-hint": CutRun(command(*MERGING), 9, ADDING),
    "search-typed": CutRun(["../typed.py"], 3),
    "solve-adaptive": CutRun(solve("adaptive"), 2),
    "solve-lats": CutRun(solve("lats"), 5),
    "solve-sample": CutRun(solve("sample"), 2),
    "improve-adaptive": CutRun(improve("--strategy", "adaptive"), 5),
    "improve-linear": CutRun(improve("--strategy", "linear_search"), 5),
    "improve-tree": CutRun(improve(), 10),
    "improve-tree-planning": CutRun(improve(), 7),
    "improve-tree-pairs": CutRun(improve("--config", "../pairs.yaml"), 4),
    "improve-custom": CutRun(improve("--plugin", "../mine.py", "--strategy", "mine"), 5),
    "driven-linear": CutRun(["../driver.py", "linear_search"], 3),
    "driven-tree": CutRun(["../driver.py", "llm_tree_search"], 9),
    "step": CutRun(["../step.py"], 4),
    "bench": CutRun(command("bench", "../tasks.jsonl", "--budget-nodes", 2), 11),
}


_CONVERSATION = [
    calling("read", path="value.txt"),
    calling("edit", path="value.txt", old="11", new="12"),
    calling("run", command="cat value.txt"),
    "Raised the value to twelve.",
]


def model(body):
    """Answers by a request's schema and files, so that its wording does not matter."""
    schema = body.get("response_format", {}).get("json_schema", {}).get("schema", {})
    fields = schema.get("properties", {})
    if listed := fields.keys() & {"ideas", "candidates"}:
        name = listed.pop()
        return json.dumps(
            {name: [f"Try {body['seed']}x{n}" for n in range(fields[name]["maxItems"])]}
        )
    if "ids" in fields:
        return json.dumps({"ids": fields["ids"]["items"]["enum"][-fields["ids"]["maxItems"] :]})
    if fields:
        return CRITIQUE if "reward" in fields else '{"feedback": "Fair.", "score": 0.5}'
    if "Reach twelve." in prompt_of(body):
        return _CONVERSATION[len(answers_in(body))]
    if "Try either file." in prompt_of(body):
        name = ("value", "other")[body["seed"] % 2]
        is_baseline = sorted(re.findall(r"\.txt\n```\n(\d+)", prompt_of(body))) == ["0", "10"]
        return f"{name}.txt\n```\n{11 + body['seed'] % 5 if is_baseline else 0}\n```"
    if value := re.search(r"value\.txt\n```\n(\d+)", prompt_of(body)):
        return f"value.txt\n```\n{int(value[1]) + 1}\n```"
    return wrong(body)


def environment(server):
    return os.environ | {"BRANCHWISE_BASE_URL": server.url, "BRANCHWISE_MODEL": "scripted"}


def _start(python, run, server):
    shutil.rmtree(PLACE, ignore_errors=True)
    write(OUTSIDE, PLACE)
    repository(run.committed, f"{PLACE}/project")
    write(run.uncommitted or {}, f"{PLACE}/project")
    env = environment(server) | {"XDG_CACHE_HOME": f"{PLACE}/cache"}
    return subprocess.Popen([python, *run.arguments], cwd=f"{PLACE}/project", env=env)


def _store(python, run, folder, ended):
    with Server(model) as server, _start(python, run, server) as whole:
        whole.wait()
    shown = subprocess.check_output([python, "-m", "branchwise", "show", f"{PLACE}/run", "--json"])
    shown = {name: value for name, value in json.loads(shown).items() if name != "run_dir"}
    journal = Path(PLACE, "run/journal.jsonl").read_bytes()
    write({"journal.jsonl": journal, "expected.json": json.dumps(shown, indent=1) + "\n"}, ended)
    expected = {name: shown[name] for name in ("status", "nodes")}
    expected["calls"] = len(server.requests)
    turns = itertools.count()
    with (
        Server(lambda body: model(body) if next(turns) < run.answers else STALL) as server,
        _start(python, run, server) as process,
    ):
        until(lambda: len(server.requests) > run.answers)
        process.kill()
    shutil.copytree(f"{PLACE}/run", folder / "run")
    exported = git("fast-export", "--branches", "--glob=refs/branchwise", folder=f"{PLACE}/project")
    write({"whole.json": json.dumps(expected) + "\n", "project.export": exported + "\n"}, folder)


if __name__ == "__main__":
    python, folder, *names = sys.argv[1:]
    for name in names:
        _store(python, RUNS[name], Path(folder, "cut", name), Path(folder, "ended", name))
    shutil.rmtree(PLACE)
