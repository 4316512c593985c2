"""All that a user's program or script can name.

    PYTHONPATH=tests:benchmarks PYTHON tests/release/surface.py > tests/fixtures/surface.json

lists it for the release that PYTHON has installed.
"""

import dataclasses
import importlib
import inspect
import json
import os
import re
import tempfile

import pydantic
from projects import improving, project
from release import cut_runs
from scripted import Server, fenced
from support import cli, result, write

from branchwise import search

MODULES = ("", ".jobs", ".lats", ".step", ".strategies", ".trace")
# Of members, only those that the manual gives are public.
MEMBERS = {
    "Budget": "nodes calls tokens usd seconds",
    "Model": "name ask aask proposer evaluator",
    "Node": "state parent depth score feedback error cost id path goal action metrics cases "
    "feasible",
    "Policy": "start choose opened closed",
    "Result": "top front",
    "Search": "ask tell pending result close",
    "Tree": "maximize sign best nodes records top",
    "Usage": "tokens usd",
    "ProblemHandler": "maximize_scoring run get_problem_context stop_condition",
    "SearchStrategyFactory": "create",
    "SearchStrategy": "run get_experiment_history get_best_experiment close implement_solution "
    "debug_solution _implement_n_debug checkout_to_best_experiment_branch",
}


def _arguments(name, function):
    """Each with its position, where it has one, and once more with any default."""
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        position = "*" if each.kind is each.KEYWORD_ONLY else place
        if each.name != "reader":  # of Node and Tree, which only the engine makes
            yield f"{name}({position}: {each.name})"
            if each.default is not each.empty:
                yield f"{name}({position}: {each.name}={each.default!r})"


def _members(name, kind):
    if issubclass(kind, pydantic.BaseModel):
        yield from (f"{name}.{field}" for field in kind.model_fields)
    elif dataclasses.is_dataclass(kind):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(kind))
    samples = {"Tree": kind, "Model": lambda: kind("m", "http://127.0.0.1:1")}
    owner = samples[kind.__name__]() if kind.__name__ in samples else kind
    for member in MEMBERS.get(kind.__name__, "").split():
        if hasattr(owner, member):
            yield f"{name}.{member}"
        if inspect.isfunction(method := getattr(kind, member, None)):
            yield from _arguments(f"{name}.{member}", method)


def python_names():
    for module in (importlib.import_module(f"branchwise{suffix}") for suffix in MODULES):
        for short in module.__all__:
            name, value = f"{module.__name__}.{short}", getattr(module, short)
            yield name
            if inspect.isclass(value):
                yield from _members(name, value)
                is_built = "__init__" in vars(value) or issubclass(value, tuple)
                if is_built and short != "Policy":
                    yield from _arguments(name, value)
            elif callable(value):
                yield from _arguments(name, value)


def flags():
    for command in re.findall(r"(?m)^    (\w+)  ", cli("--help").stdout):
        text = cli(command, "--help").stdout
        if "--help-all" in text:
            text = cli(command, "--help-all").stdout
        usage = text.partition("\n\n")[0]
        for flag, value in re.findall(r"\[(--[\w-]+)(\s)?", usage):
            yield f"{command} {flag}{' VALUE' if value else ''}"


def yaml_keys():
    """As the errors for an unknown key and an unknown parameter list them."""
    project()
    for command, owner, text in (
        (improving(), "", "{}"),
        (improving(), "search_strategy.", "search_strategy: {{ {} }}"),
        (improving(), "shadow_eval.", "shadow_eval: {{ {} }}"),
        (["solve", "Double.", "--strategy", "lats"], "lats: ", None),
        (improving("--strategy", "adaptive"), "adaptive: ", None),
        (improving("--strategy", "linear_search"), "linear_search: ", None),
        (improving("--strategy", "llm_tree_search"), "llm_tree_search: ", None),
    ):
        write({"../keys.yaml": (text or "search_strategy: {{params: {{ {} }}}}").format("zzz: 1")})
        said = cli(*command, "--config", "../keys.yaml", code=2).stderr
        yield from (owner + key for key in re.findall(r"\w+", said.partition("Choose from")[2]))


def _paths(name, value):
    yield name
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _paths(f"{name}.{key}", item)
    elif isinstance(value, list):
        for item in value:
            yield from _paths(f"{name}[]", item)


def json_fields():
    project()
    write(cut_runs.OUTSIDE, "..")
    rivals = lambda body: fenced(f"def double(x): return 2 * x if x in (2, 3) else {body['seed']}")
    with Server(rivals) as server:
        solving = ["solve", "Double.", "--tests", "../tests.py", *server.flags]
        yield from _paths("solve", result(*solving, "--candidates", 2))
        yield from _paths("show solve", result("show", "--node", 1))
        yield from _paths("bench", result("bench", "../tasks.jsonl", *server.flags))
        yield from _paths("improve", result(*improving("--holdout", "sh measure.sh")))
        yield from _paths("dry run", result(*improving("--dry-run")))
        yield from _paths("show improve", result("show"))
        yield from _paths("show improve", result("show", "--node", 1))
        yield from _paths(
            "patch", result(*cut_runs.PATCH, "--agent-command", "echo 12 > value.txt")
        )
        yield from _paths("show patch", result("show", "--node", 1))
        yield from _paths("runs", result("runs"))
        propose = lambda node: {0: [9, 1], 1: [10]}.get(node.state, [])
        search(0, propose, lambda node: node.state, goal=10, run_dir="../run")
        yield from _paths("show search", result("show", "../run"))
        yield from _paths("tune", result("tune", "../run", *server.flags))
        yield from _paths("distill", result("distill", "../run", *server.flags))
    yield from _paths("failure", result(*solving, code=3))


PARTS = {part.__name__: part for part in (python_names, flags, yaml_keys, json_fields)}

if __name__ == "__main__":
    listed = {}
    for title, part in PARTS.items():
        with tempfile.TemporaryDirectory() as folder:
            os.mkdir(f"{folder}/work")
            os.chdir(f"{folder}/work")
            listed[title] = sorted(set(part()))
    print(json.dumps(listed, indent=1))
