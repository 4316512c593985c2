"""A tiny project for `improve`: its score is the number in value.txt."""

from support import repository, write

FILES = {
    "value.txt": "10\n",
    "measure.sh": "cat value.txt\n",
    "tests/test_value.sh": "test $(cat value.txt) -lt 100\n",
}
ADD_ONE = "echo $(( $(cat value.txt) + 1 )) > value.txt"


def project(**more):
    repository(FILES | more)


def improving(*more, agent=ADD_ONE, metric="sh measure.sh", nodes=1, direction="--maximize"):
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
        *more,
    ]


def strategy(kind, **params):
    """Flags for a configuration that lies outside the repository."""
    import json

    write({"../strategy.yaml": json.dumps({"search_strategy": {"type": kind, "params": params}})})
    return ["--config", "../strategy.yaml"]
