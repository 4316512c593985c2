import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import write

from branchwise import InputError
from branchwise.cli import flags
from branchwise.settings import sources as config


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
    settings = config.load({"seed": "3", "maximize": True})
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
        config.load()


@given(
    st.sampled_from(list(config.Settings.model_fields)),
    st.text("0123456789.:-_ smh[]{},~&*!e", max_size=12),
)
def test_any_value_is_taken_or_refused_in_words(name, value):
    write({"branchwise.yaml": f"{name}: {value}"})
    with contextlib.suppress(InputError):
        settings = config.load()
        assert config.resumed(settings.stored(), {}).stored() == settings.stored()


def test_every_flag_of_a_searching_command_is_a_setting():
    for command in ("solve", "improve", "bench", "resume", "doctor", "tune"):
        usages = [
            usage.split()[0] for group in flags._COMMANDS[command][1].values() for usage in group
        ]
        names = {usage[2:].replace("-", "_") for usage in usages if usage.startswith("--")}
        assert names - set(config.Settings.model_fields) <= {"json", "config", "objective"}
