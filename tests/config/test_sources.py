import contextlib
from dataclasses import dataclass

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support import RIGHT, result, write

from branchwise import InputError
from branchwise.cli import flags
from branchwise.config import options, sources, strategies
from branchwise.config.spec import ImproveTask, option
from branchwise.jobs.policies import POLICIES


def test_flags_beat_variables_which_beat_the_file(monkeypatch):
    write(
        {
            "branchwise.yaml": (
                "seed: 1\nworkers: 1\ncandidates: 2\nminimize: yes\nbudget-time: 1h30m\n"
                "price: [1, 2]"
            )
        }
    )
    monkeypatch.setenv("BRANCHWISE_WORKERS", "2")
    monkeypatch.setenv("BRANCHWISE_SEED", "2")
    spec = sources.load("improve", {"seed": "3", "maximize": True})
    assert (spec.search.seed, spec.search.workers, spec.budget.seconds) == (3, 2, 5400)
    assert (spec.task.maximize, spec.task.minimize, spec.model.price) == (True, False, (1, 2))
    assert sources.load("solve").task.candidates == 2


JOBS = ("solve", "bench", "improve")
BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 9)}]\n"
    for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("search_strategy:\n  tipe: x", "Did you mean 'type'"),
        ("workers: 1\nworkers: 2", "line 2: workers is set twice"),
        ("search_strategy:\n\ttype: x", "line 2 is not valid YAML.*Indent with spaces"),
        ("workers: yes", "workers in branchwise.yaml cannot be True"),
        ("budget_usd: .inf", "finite"),
        ("price: 3", "IN,OUT"),
        ("solve: {metric: x}", "metric in `solve:` of branchwise.yaml: Unknown setting"),
        ("improve: {workers: 0}", "workers in `improve:` of branchwise.yaml cannot be 0"),
        ("improve: yes", "improve in branchwise.yaml cannot be True"),
        ("slove: {workers: 1}", "Did you mean 'solve'"),
        ("- a", "must hold lines"),
        ("model: !!python/name:os.system", "not valid YAML"),
        (BOMB, "over 100,000 values"),
        ("a: " + "[" * 5000, "not valid YAML"),
        ("#" * 1_000_001, "limit of 1,000,000"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file(text, message):
    write({"branchwise.yaml": text})
    with pytest.raises(InputError, match=message):
        sources.load("solve")


@given(
    st.sampled_from([(job, key) for job in JOBS for key in options.of_command(job)]),
    st.text("0123456789.:-_ smh[]{},~&*!e", max_size=12),
)
@example(("solve", "tests"), "~0")
def test_any_value_is_taken_or_refused_in_words(setting, value):
    job, name = setting
    write({"branchwise.yaml": f"{name}: {value}"})
    with contextlib.suppress(InputError):
        stored = sources.stored(sources.load(job))
        assert sources.stored(sources.resumed(job, stored, {})) == stored


def test_a_section_beats_the_top_level_for_its_own_job(monkeypatch):
    write({"branchwise.yaml": "timeout: 5\nminimize: on\nimprove: {timeout: 1m, maximize: on}"})
    improve = sources.load("improve")
    assert (improve.env.timeout, improve.task.maximize, improve.task.minimize) == (60, True, False)
    assert sources.load("solve").env.timeout == 5
    monkeypatch.setenv("BRANCHWISE_TIMEOUT", "7")
    assert sources.load("improve").env.timeout == 7


TREE, TRIES, WIDTH = "llm_tree_search", {"code_debug_tries": 1}, {"expansion_n": 3}


@pytest.mark.parametrize(
    ("text", "solve", "improve"),
    [
        ("strategy: linear_search", ("adaptive", {}), ("linear_search", {})),
        (f"search_strategy: {{type: lats, params: {WIDTH}}}", ("lats", WIDTH), ("adaptive", {})),
        (f"search_strategy: {{params: {TRIES}}}", ("adaptive", {}), (TREE, TRIES)),
        (
            f"search_strategy: {{type: adaptive, params: {TRIES}}}",
            ("adaptive", {}),
            ("adaptive", TRIES),
        ),
        (
            "plugin: a.py\nstrategy: mine\nsearch_strategy: {params: {a: 1}}",
            ("adaptive", {}),
            ("mine", {"a": 1}),
        ),
        (
            "strategy: adaptive\nsolve: {search_strategy: {type: lats}}",
            ("lats", {}),
            ("adaptive", {}),
        ),
        (
            f"search_strategy: {{type: lats}}\nsolve: {{search_strategy: {{params: {WIDTH}}}}}",
            ("lats", WIDTH),
            ("adaptive", {}),
        ),
    ],
)
def test_each_job_finds_its_own_strategy(text, solve, improve):
    write({"branchwise.yaml": text})
    for command, job, expected in (
        ("solve", "solve", solve),
        ("bench", "solve", solve),
        ("improve", "improve", improve),
    ):
        assert strategies.chosen(job, sources.load(command).search) == expected


def test_every_strategy_has_parameters_and_a_policy():
    for job, params in strategies.PARAMS.items():
        assert params.keys() == POLICIES[job].keys()


@pytest.mark.parametrize(
    ("command", "given", "sandbox"),
    [
        ("solve", {}, "auto"),
        ("solve", {"unconfined": True}, "none"),
        ("improve", {}, "auto"),
        ("bench", {"sandbox": " Landlock"}, "landlock"),
        ("improve", {"unconfined": True}, "none"),
        ("improve", {"confine": True, "unconfined": True}, "auto"),
    ],
)
def test_what_is_confined(command, given, sandbox):
    assert sources.load(command, given).env.wanted_sandbox == sandbox


def test_solve_works_beside_a_file_for_improve(serve):
    write({"branchwise.yaml": "search_strategy: {type: linear_search}\nmetric: make bench"})
    assert result("solve", ">>> double(2)\n4", *serve(RIGHT).flags)["status"] == "solved"


def test_a_flag_that_is_given_twice_warns_and_the_last_wins(capsys):
    given = flags.parse(["improve", "--seed", "1", "--edit", "a", "--seed", "2", "--edit", "b"])
    assert (given["seed"], given["edit"]) == ("2", ["a", "b"])
    assert (
        capsys.readouterr().err == "branchwise: --seed is given twice, and the last one counts.\n"
    )


def test_one_field_is_a_flag_a_variable_and_a_part_of_the_stored_run(monkeypatch):
    @dataclass(frozen=True)
    class Extended(ImproveTask):
        new_size: int = option("N", "a size", 3, resume="fixed")

    monkeypatch.setitem(options.PARTS, "improve", (Extended, *options.PARTS["improve"][1:]))
    monkeypatch.setattr(options, "of_command", options.of_command.__wrapped__)  # without its cache
    assert flags.groups_of("improve")["task"]["--new-size N"] == "a size"
    monkeypatch.setenv("BRANCHWISE_NEW_SIZE", "5")
    spec = sources.load("improve")
    assert sources.stored(spec)["new_size"] == options.fixed(spec)["new_size"] == 5
