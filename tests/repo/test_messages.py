"""A commit's subject says what changed, in the style of the log, and the body says the rest."""

import pytest

from branchwise.repo import messages, summaries
from branchwise.repo.log_style import LogStyle

PLAIN = ["Add a parser", "Fix the lexer", "Update the manual"]


def message(*changes, log=PLAIN, nearby=(), kind="fix"):
    style = LogStyle.learn(log, nearby, ["src/calc.py"], kind)
    return messages.message(style, changes, "Change add in calc.py", "Make add work", [])


@pytest.mark.parametrize(
    ("log", "subject"),
    [
        (["start"], "Fixed the sign"),
        (PLAIN, "Fix the sign"),
        (["added a parser.", "fixed the lexer.", "removed it."], "fixed the sign."),
        (["feat: add a parser", "chore(ci): bump it", "docs: say so"], "fix: fix the sign"),
        (["feat(calc): add it", "fix(ui): Fix it", "docs: say so"], "fix(calc): fix the sign"),
        (["ENH: Add a parser", "BUG: Fix it", "DOC: Say so"], "BUG: Fix the sign"),
        (["lexer: add a rule", "ui: fix it", "Update it"], "calc: fix the sign"),
        (["[Calc] Add it", "[UI] Fix it", "[UI] Drop it"], "[Calc] Fix the sign"),
        (["ABC-1: Add it", "[ABC-2] Fix it", "ABC-3 Drop it"], "Fix the sign"),
        (["✨ Add it", "📝 Update it", "✨ Add more"], "🐛 Fix the sign"),
    ],
)
def test_a_subject_follows_the_log(log, subject):
    assert message("Done! I fixed the sign.", log=log) == f"{subject}\n\nGoal: Make add work\n"


def test_an_area_is_the_one_that_these_files_had_before():
    log = ["maths: add it", "ui: fix it", "ui: drop it"]
    assert message("Fix the sign", log=log, nearby=log[:1]).startswith("maths: fix the sign\n")


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        ("Done. All tests pass now, the bug is fixed.", "Change add in calc.py"),
        ("Make add work.", "Change add in calc.py"),
        ("feat(x): XY-12 use a set", "Use a set"),
        ("## Summary\n\nThe sign was wrong.\n\n- **Swapped** it and added\n  a test", (
            "Swap it and add a test\n\nThe sign was wrong."
        )),
        ("add() now uses @cache\n\nSigned-off-by: A <a@b>", "add() now uses `@cache`"),
        ("Replaced the scan of the list with a lookup in a set, so that each call is far quicker", (
            "Replace the scan of the list with a lookup in a set\n\n"
            "...so that each call is far quicker."
        )),
    ],
)  # fmt: skip
def test_a_subject_says_what_changed_and_only_once(said, expected):
    assert message(said) == f"{expected}\n\nGoal: Make add work\n"


def test_a_cause_is_set_apart_from_the_change():
    said = "Use a set. **Root cause:** a scan\nof the list. [75% of the gain]"
    rest = ["Use a set. [75% of the gain]"]
    assert summaries.without_causes([said]) == (rest, "a scan\nof the list.")


def test_a_subject_does_not_end_within_an_expression():
    said = "Change line 6 of bookings.py: result[-1] = (result[-1][0], max(result[-1][1], end))"
    assert message(said).startswith("Change line 6 of bookings.py\n\n...result[-1] = (")
