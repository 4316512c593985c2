import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import RIGHT, result, write

from branchwise import InputError
from branchwise.cli import flags
from branchwise.config import sources, strategies
from branchwise.config.option import option
from branchwise.config.schema import AllSettings, BenchSettings, ImproveSettings, SolveSettings


def test_flags_beat_variables_which_beat_the_file(monkeypatch):
    write(
        {
            "branchwise.yaml": (
                "seed: 1\nworkers: 1\ncandidates: 1\nminimize: yes\nbudget-time: 1h30m\n"
                "price: [1, 2]"
            )
        }
    )
    monkeypatch.setenv("BRANCHWISE_WORKERS", "2")
    monkeypatch.setenv("BRANCHWISE_SEED", "2")
    settings = sources.load(AllSettings, {"seed": "3", "maximize": True})
    assert (settings.seed, settings.workers, settings.candidates, settings.budget_time) == (
        3,
        2,
        1,
        5400,
    )
    assert (settings.maximize, settings.minimize, settings.price) == (True, False, (1, 2))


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
        sources.load(AllSettings)


@given(
    st.sampled_from(list(AllSettings.options())),
    st.text("0123456789.:-_ smh[]{},~&*!e", max_size=12),
)
def test_any_value_is_taken_or_refused_in_words(name, value):
    write({"branchwise.yaml": f"{name}: {value}"})
    with contextlib.suppress(InputError):
        settings = sources.load(AllSettings)
        stored = sources.stored(settings)
        assert sources.stored(sources.resumed(AllSettings, stored, {})) == stored


def test_a_section_beats_the_top_level_for_its_own_job(monkeypatch):
    write({"branchwise.yaml": "timeout: 5\nminimize: on\nimprove: {timeout: 1m, maximize: on}"})
    improve = sources.load(ImproveSettings)
    assert (improve.timeout, improve.maximize, improve.minimize) == (60, True, False)
    assert sources.load(SolveSettings).timeout == 5
    monkeypatch.setenv("BRANCHWISE_TIMEOUT", "7")
    assert sources.load(ImproveSettings).timeout == 7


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
    for schema, expected in (
        (SolveSettings, solve),
        (BenchSettings, solve),
        (ImproveSettings, improve),
    ):
        assert strategies.chosen(sources.load(schema)) == expected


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
    class Extended(SolveSettings):
        new_size: int = option("N", "a size", 3, "fixed")

    assert flags._options(Extended)["job"]["--new-size N"] == "a size"
    monkeypatch.setenv("BRANCHWISE_NEW_SIZE", "5")
    settings = sources.load(Extended)
    assert sources.stored(settings)["new_size"] == settings.fixed()["new_size"] == 5
