"""A tiny project for `improve`: its score is the number in value.txt."""

import json
import os
import shlex

from scripted import prompt_of
from support import repository, write

FILES = {
    "value.txt": "10\n",
    "measure.sh": "cat value.txt\n",
    "tests/test_value.sh": "test $(cat value.txt) -lt 100\n",
}
ADD_ONE = "echo $(( $(cat value.txt) + 1 )) > value.txt"


def project(**more):
    repository(FILES | more)


def improving(
    *more, agent=ADD_ONE, metric="sh measure.sh", nodes=1, direction="--maximize", leaves_marks=True
):
    """With `leaves_marks`, its commands can write beside the project, to tell the test things."""
    agent = ["--agent-command", agent] if agent else []
    budget = ["--budget-nodes", nodes] if nodes else []
    return [
        "improve",
        "--goal",
        "Raise the value.",
        "--metric",
        metric,
        direction,
        *agent,
        *budget,
        *["--allow-write", os.path.abspath("..")] * leaves_marks,
        *more,
    ]


def strategy(kind, **params):
    """Flags for a configuration that lies outside the repository."""
    write({"../strategy.yaml": json.dumps({"search_strategy": {"type": kind, "params": params}})})
    return ["--config", "../strategy.yaml"]


def in_steps(*edits):
    """An agent that runs each of these commands once, in turn."""
    count = shlex.quote(os.path.abspath("../edits"))
    cases = " ".join(f"{number}) {edit};;" for number, edit in enumerate(edits, 1))
    return f"echo >> {count}; case $(wc -l < {count}) in {cases} esac"


def unsuspicious(script):
    """A server's script, with which the winner also passes its review."""
    is_review = lambda body: "You are reviewing a change" in prompt_of(body)
    return lambda body: "It is right." if is_review(body) else script(body)


def no_debugging():
    return strategy("linear_search", code_debug_tries=0)


def printing(baseline, *outputs, flags=(), direction="--minimize"):
    """A project whose metric prints a file, and a command whose experiments put these into it."""
    project(**{"out.txt": baseline, "measure.sh": "cat out.txt"})
    agent = in_steps(*(f"printf %s {shlex.quote(text)} > out.txt" for text in outputs))
    return improving(*no_debugging(), *flags, agent=agent, nodes=len(outputs), direction=direction)
