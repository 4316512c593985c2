import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from scripted import error, fenced, prompt_of
from solve.infill.fillers import knowing
from support import CRITIQUE, HALF, RIGHT, cli, in_turn, refusal, result, write

from branchwise.engine.errors import InputError
from branchwise.jobs.bench import tasks
from branchwise.jobs.bench.table import paired, wilson


def own(number, **changes):
    task = {"task_id": f"t{number}", "prompt": f"Write double ({number})."}
    return (
        task
        | {
            "visible_tests": ["assert double(2) == 4"],
            "hidden_tests": ["assert double(7001) == 14002"],
        }
        | changes
    )


HUMANEVAL = {
    "task_id": "H/0",
    "prompt": 'def double(x):\n    """Doubles.\n    >>> double(2)\n    4\n    """\n',
    "entry_point": "double",
    "canonical_solution": "    return x << 1\n",
    "test": "def check(candidate):\n    assert candidate(7001) == 14002\n",
}
MBPP = {
    "task_id": 11,
    "text": "Write double.",
    "code": "def double(x):\r\n  return x << 1",
    "test_setup_code": "",
    "test_list": ["assert double(2) == 4", "assert double(7001) == 14002"],
}


def bench(*given):
    write(
        {
            "tasks.jsonl": "\ufeff"
            + "\r\n".join(t if isinstance(t, str) else json.dumps(t) for t in given)
        }
    )
    return ["bench", "tasks.jsonl"]


def rows(outcome):
    return {row["strategy"]: row for row in outcome["rows"]}


@pytest.mark.slow
def test_no_hidden_line_reaches_a_prompt_or_a_score(serve):
    """The program passes the visible test and fails the hidden one, in every format."""
    server = serve(HALF)
    outcome = result(*bench(own(0), HUMANEVAL, MBPP), *server.flags)
    assert list(rows(outcome)) == ["one draft", "sample", "lats", "adaptive"]
    assert all(
        (row["right"], row["solved_but_wrong"], row["calls_per_task"]) == (0, 3, 1)
        for row in outcome["rows"]
    )
    written = "".join(path.read_text() for path in Path(outcome["run_dir"]).rglob("*.jsonl"))
    assert not any(
        hidden in written + "".join(server.prompts)
        for hidden in ("double(7001)", "candidate(7001)", "x << 1")
    )


def test_the_table_the_chart_and_the_shared_cache(serve):
    replies = {number: in_turn(fenced("def double(x): return 0"), RIGHT) for number in "02"}
    server = serve(
        lambda body: CRITIQUE if "Review" in prompt_of(body) else replies[prompt_of(body)[14]](body)
    )
    command = [
        *bench(own(0), own(1), own(2)),
        *server.flags,
        "--every",
        2,
        "--cache",
        "cache",
        "--strategy",
        "lats",
        "--budget-tokens",
        9000,
    ]
    outcome = result(*command)
    table = rows(outcome)
    assert [(row["right"], row["calls_per_task"]) for row in table.values()] == [
        (0, 1),
        (2, 2),
        (2, 3),
    ]
    assert table["one draft"]["versus"]["sample"]["difference"] == -1
    assert table["sample"]["tokens_per_task"] == 2 * table["one draft"]["tokens_per_task"] + 2
    assert len(server.requests) == 2 * 3
    assert ElementTree.parse(Path(outcome["run_dir"], "chart.svg")).getroot().tag.endswith("svg")
    assert "2/2 = 100% (34 to 100)" in cli(*command).stdout
    assert len(server.requests) == 2 * 3
    cli("show", "--html", "report.html")


@pytest.mark.parametrize(
    ("budget", "axis"), [("--budget-time=60", "Seconds"), ("--budget-nodes=3", "Tokens")]
)
def test_a_task_with_a_start_is_repaired_and_the_chart_shows_what_is_budgeted(budget, axis, serve):
    server = serve(RIGHT).fill_with(knowing(def_double="return x * 2"))
    task = own(0, start="def double(x):\n    return x * 3\n")
    outcome = result(*bench(task), *server.flags, "--strategy", "adaptive", budget)
    assert [row["right"] for row in outcome["rows"]] == [1, 1, 1]
    assert len(server.fills) == 1
    assert ["x * 3" in prompt for prompt in server.prompts] == [True, True]
    assert f"{axis} spent on a task" in Path(outcome["run_dir"], "chart.svg").read_text()


def test_a_model_that_dies_midway_loses_no_finished_task(serve):
    server = serve(in_turn(*[RIGHT] * 5, error(401, "expired"), RIGHT))
    cli(*bench(own(0), own(1)), *server.flags, "--workers", 1, code=3)
    assert [row["right"] for row in result("resume")["rows"]] == [2] * 4
    assert len(server.requests) == 8 + 1


def test_a_task_whose_reference_fails_is_left_out(serve):
    broken = HUMANEVAL | {"canonical_solution": "    return 0\n"}
    outcome = result(*bench(broken, MBPP), *serve(RIGHT).flags, "--strategy", "sample")
    assert outcome["left_out"] == ["H/0"]
    assert [(row["right"], row["tasks"]) for row in outcome["rows"]] == [(1, 1)] * 2


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ('{"task_id": ', "is not JSON"),
        ("[]", "not a JSON object"),
        (own(0), "used twice"),
        (own(1, prompt=None), "'prompt' is missing"),
        (own(1, hidden_tests="assert f()"), "'hidden_tests' is missing, or not a list"),
        (own(1, visible_tests=["assert ("]), "does not parse"),
    ],
)
def test_a_bad_line_is_named_before_any_call(second, message, serve):
    server = serve(RIGHT)
    said = refusal(*bench(own(0), "", second), *server.flags)
    assert "tasks.jsonl, line 3:" in said
    assert message in said
    assert server.requests == []


def test_intervals():
    assert wilson(5, 10) == pytest.approx([0.2366, 0.7634], abs=1e-4)
    ahead = paired([True] * 30 + [False] * 70, [True] * 20 + [False] * 80)
    assert ahead == {"difference": 0.1, "interval": pytest.approx([0.0372, 0.1589], abs=1e-4)}


def test_a_json_array_of_tasks():
    task = {
        "source_file": "notes.ipynb",
        "task_id": 2,
        "prompt": "Write a function that doubles.",
        "code": "def double(x): return 2 * x",
        "test_imports": ["import math"],
        "test_list": ["assert math.isclose(double(1.5), 3)", "assert double(0) == 0"],
    }
    write({"tasks.json": json.dumps([task, task | {"task_id": 3}], indent=1)})
    first, second = tasks.read(Path("tasks.json"))
    assert (first.name, second.name, first.reference) == ("2", "3", task["code"])
    assert first.visible.tests == "import math\n\nassert math.isclose(double(1.5), 3)"
    assert first.hidden.tests.endswith("assert double(0) == 0")
    for content, message in ((json.dumps([task, 1]), "item 2: "), ("[\n{},\n?]", "line 3: ")):
        write({"tasks.json": content})
        with pytest.raises(InputError, match=message):
            tasks.read(Path("tasks.json"))
