import dataclasses
import datetime
import enum
import json
import multiprocessing
import os
import re
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Literal

import pydantic
import pytest
from support import ROOT, cli, in_turn, write

from branchwise import Budget, InputError, Model, Search, load, search
from branchwise.trace import build_tree_search_trace_report


class Mood(enum.Enum):
    CALM = "calm"


class Plan(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(strict=True)

    size: int = pydantic.Field(alias="Size")
    pair: tuple[int, int] = (1, 2)
    day: datetime.date = datetime.date(2020, 1, 1)
    mood: Mood = Mood.CALM


@dataclasses.dataclass(frozen=True)
class Leg:
    size: int
    tags: frozenset[str] = frozenset("abc")


@dataclasses.dataclass(frozen=True)
class LongLeg(Leg):
    miles: int = 0


@pytest.mark.parametrize("make", [lambda size: Plan(Size=size), Leg])
@pytest.mark.parametrize("workers", [1, 2])
def test_states_have_the_type_of_the_start_also_after_a_resume(make, workers):
    def evaluate(node):
        assert [each.state for each in node.path()] == list(map(make, range(node.depth + 1)))
        return node.state.size

    propose = lambda node: [make(node.state.size + 1), make(0)]
    for nodes in (2, 4):
        result = search(
            make(0), propose, evaluate, budget=Budget(nodes), run_dir="run", workers=workers
        )
        assert (result.best.state, result.error) == (make(nodes), None)
    assert load("run", state_type=type(make(0))).best.state == make(4)
    assert load("run").best.state == json.loads(json.dumps(result.tree.records()))[4]["state"]
    assert build_tree_search_trace_report(result).model_dump_json()
    assert "4" in cli("show", "run").stdout
    assert result._repr_html_()


def test_a_type_without_a_start_a_list_and_a_union():
    class Go(pydantic.BaseModel):
        kind: Literal["go"] = "go"

    class Stay(pydantic.BaseModel):
        kind: Literal["stay"] = "stay"

    tree = search(None, lambda node: [Go(), Stay()], lambda node: 1, state_type=Go | Stay).tree
    assert [node.state for node in tree] == [None, Go(), Stay()]
    longer = lambda node: [[*node.state, Leg(1)]]
    result = search([], longer, lambda node: len(node.state), goal=2, state_type=list[Leg])
    assert result.best.state == [Leg(1), Leg(1)]
    with Search(Leg(0)) as asking:
        asking.tell(asking.ask(), [(Leg(1), 1)])
        assert asking.ask().node.state == Leg(1)


def test_a_set_is_stored_alike_by_every_process():
    program = (
        "import branchwise, dataclasses\n"
        "State = dataclasses.make_dataclass('State', [('tags', list[dict[str, set[str]]])])\n"
        "branchwise.search(State([{'a': set('abcdefgh')}]), lambda n: [], lambda n: 1, run_dir='r')"
    )
    for seed in "12":
        environment = os.environ | {"PYTHONHASHSEED": seed}
        subprocess.run([sys.executable, "-c", program], env=environment, check=True)
    assert load("r").best.state == {"tags": [{"a": list("abcdefgh")}]}


@pytest.mark.parametrize(
    ("start", "proposal", "message"),
    [
        (Leg(0), ["text"], "cannot be stored as a Leg"),
        (Leg(0), [Leg("wide")], "cannot be stored as a Leg"),
        (Leg(0), [LongLeg(1, miles=5)], "A LongLeg would come back as a Leg"),
        (Plan(Size=0), Plan(Size=1), "Put a single state in a list"),
        (None, [Leg(1)], "state_type="),
        (dataclasses.make_dataclass("Held", [("lock", range)])(range(1)), [], "cannot be a state"),
        (dataclasses.make_dataclass("Vague", [("x", float)])(float("nan")), [], "nan"),
    ],
)
def test_a_state_that_would_not_come_back_as_it_is(start, proposal, message):
    with pytest.raises(InputError, match=message):
        search(start, lambda node: proposal, lambda node: 0)


def test_a_model_proposes_typed_states_and_is_held_to_their_rules(serve):
    class Even(pydantic.BaseModel):
        size: int

        @pydantic.field_validator("size")
        def is_even(cls, size):
            assert size % 2 == 0, "it must be even"
            return size

    server = serve(in_turn(*(json.dumps({"candidates": [{"size": n}]}) for n in (1, 2))))
    propose = Model("m", server.url).proposer("Grow.", Even)
    assert search(Even(size=0), propose, lambda n: n.state.size, goal=2).best.state == Even(size=2)
    assert "it must be even" in server.prompts[1]


def test_typed_states_reach_another_process():
    write(
        {
            "legs.py": "import dataclasses\n"
            "@dataclasses.dataclass\nclass Leg:\n    size: int\n"
            "def size(node): return node.state.size + len([n.state.size for n in node.path()])\n"
        }
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path.cwd())
        import legs

        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            result = search(legs.Leg(1), lambda node: [legs.Leg(5)], legs.size, executor=pool)
    assert result.best.score == 7


TYPED = """
from dataclasses import dataclass
from typing import Any, assert_type

import pydantic

from branchwise import Evaluation, Model, Node, Result, Search, asearch, load, recorded, search


@dataclass
class Leg:
    size: int


class Answer(pydantic.BaseModel):
    size: int


def propose(node: Node[Leg]) -> list[Leg]:
    return [Leg(node.state.size + 1)]


async def evaluate(node: Node[Leg]) -> Evaluation:
    return Evaluation(node.state.size, {"any": ["json"]}, {"cost": 1}, [True, False])


def worded(node: Node[Leg]) -> str:
    return "good"


def untyped(node: Node) -> list[Any]:
    return [node.state]


@recorded
def dear(size: int) -> float:
    return size / 2


async def main(model: Model) -> None:
    result = search(Leg(0), propose, evaluate)
    assert result.best is not None
    assert_type(result.best.state, Leg)
    assert_type(result.best.path()[0].state, Leg)
    assert_type(result.front(cost="min")[0].state, Leg)
    assert_type(result.tree[0].state, Leg)
    assert_type(await asearch(None, {"a": propose}, evaluate, state_type=Leg), Result[Leg])
    assert_type(search(1, lambda node: [node.state + 1], lambda node: node.state), Result[int])
    assert_type(search(Leg(0), untyped, lambda node: node.state.size), Result[Leg])
    assert_type(load("run", state_type=Leg), Result[Leg])
    search(None, model.proposer("Write."), model.evaluator("Judge."))
    search(None, lambda node: ["text"], lambda node: len(node.state))
    assert_type(model.ask("?", Answer), Answer)
    assert_type(await model.aask("?", Answer, temperature=0), Answer)
    assert_type(model.ask([{"role": "user", "content": "?"}], system="!", max_tokens=9), str)
    assert_type(dear(1), float)
    with Search(Leg(0)) as asking:
        while trial := asking.ask():
            assert_type(trial.node.state, Leg)
            asking.tell(trial, [(Leg(1), 0.5)])
            asking.tell(trial.id, [(Leg(1), "good")])  # wrong
    search(Leg(0), propose, worded)  # wrong
    search(Leg(0), propose, lambda node: "good")  # wrong
    search(Leg(0), propose, lambda node: node.state.width)  # wrong
    model.ask("?", temprature=0)  # wrong
"""


CHECKERS = {
    # Strict, as our own settings are. With their cache it need not read every dependency again.
    "mypy": ["--config-file", ROOT / "pyproject.toml", "--cache-dir", ROOT / ".mypy_cache"],
    "pyright": ["--pythonpath", sys.executable],
}


@pytest.mark.slow
@pytest.mark.parametrize("checker", CHECKERS)
def test_type_checkers_know_the_users_types(checker):
    write({"typed.py": TYPED})
    done = subprocess.run(
        [sys.executable, "-m", checker, *CHECKERS[checker], "typed.py"],
        capture_output=True,
        text=True,
    )
    found = {int(line) for line in re.findall(r"typed\.py:(\d+):.*error", done.stdout)}
    wrong = {number for number, line in enumerate(TYPED.split("\n"), 1) if line.endswith("# wrong")}
    assert found == wrong, done.stdout + done.stderr
