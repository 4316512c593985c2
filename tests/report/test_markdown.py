"""`show --markdown` tells the truth about any run, and others' text in it stays text."""

import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from projects import ADD_ONE, improving, project
from solve.patch.calc import FIX_ADD, FIX_NEGATE, PYTEST, calc, solving
from support import ROOT, cli, result

from branchwise.jobs import view_of
from branchwise.report import markdown
from branchwise.report.markup import Markup
from branchwise.report.public import Public
from branchwise.report.summary import Summary
from branchwise.runs.stored import Stored
from branchwise.runs.view import Verdict

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
STORED = ROOT / "tests/fixtures/format-1"
TOKEN = "ghp_" + "A1" * 18
PIECES = [
    *"`*_[]()!\\|#>-~$&:<=\n\r ", "``", "```", "~~~", "    ", "1.", "a", "@octo", "#12", "GH-3",
    "<img src=x>", "<!--", "http://x.test/a", "www.x.test", "&#64;octo", ":tada:", "fixes ",
]  # fmt: skip


def assert_inert(text):
    """Check that nothing but our own formatting is rendered, and that GitHub would link nothing."""
    for block in PARSER.parse(text):
        assert block.type not in ("html_block", "blockquote_open", "hr", "code_block"), text
        for part in block.children or ():
            assert part.type in ("text", "code_inline", "softbreak", "strong_open", "strong_close")
            assert part.type != "text" or not re.search(r"@|#\d|://|www\.", part.content), text
    assert not re.search(r"(?i)(close[sd]?|fix(e[sd])?|resolve[sd]?)\W*(\S*#|http\S*/)\d", text)


def stored(name):
    return Stored.read(next((STORED / name).rglob("journal.jsonl")).parent)


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join))
def test_any_text_stays_inside_its_line_cell_or_block(text):
    markup = Markup(lambda text: text)
    kinds = lambda source: [token.type for token in PARSER.parse(source)]
    for write in (markup.line, markup.item, markup.block, lambda t: markup.table([[t, "b"]])[0]):
        if text.strip("` \n\r"):
            page = f"{write(text)}\n\n## Next"
            assert kinds(page) == kinds(f"{write('a')}\n\n## Next"), page
            assert_inert(page.replace("fixes", ""))


@pytest.mark.parametrize(
    ("text", "published"),
    [
        ("Fixes: #12, closes a/b#3", "Fixes: issue 12, closes issue 3 of a/b"),
        ("resolved https://github.com/a/b/issues/4", "resolved issue 4 of a/b"),
        ("See #12 [skip ci]", "See #12 (skip ci)"),
        ('File "/tmp/x/lib/a.py", GET /api/users/1', 'File "…/a.py", GET /api/users/1'),
        ("cc -I/usr/include/x a/usr/b >/dev/null", "cc -I…/x a/usr/b >/dev/null"),
        (f"API_KEY=hunter2 N=1 {TOKEN}", "API_KEY=[masked secret] N=1 [masked secret]"),
        ("pg://me:pw@db/x", "pg://me:[masked secret]@db/x"),
    ],
)
def test_what_is_published(text, published):
    assert Public(stored("ended/search"))(text) == published


def test_a_solved_run_gives_the_cause_the_change_the_evidence_and_the_cost(monkeypatch):
    calc()
    said = (
        "Mend two signs, @octo. Fixes #12. <img src=x> $PWD/calc.py. Cause: a slip, sesame-12345."
    )
    run = result(*solving(check=PYTEST, agent=f'{FIX_ADD}; {FIX_NEGATE}; echo "{said}"'))
    monkeypatch.setenv("MY_TOKEN", "sesame-12345")
    text = cli("show", "--markdown").stdout
    assert_inert(text)
    assert re.findall(r"(?m)^## (.*)", text) == ["Cause", "Change", "Evidence", "Doubts", "Cost"]
    assert text.startswith("**Solved.**")
    assert "In the model's words: a slip, \\[masked secret\\]." in text
    assert "| The whole check | fails (1 of 3) | passes (3 of 3) |" in text
    assert re.search(r"\| `[^`]*test_add` \| fails \| passes \|", text)
    assert "Files: `calc.py`, `signs.py`" in text
    assert not any(path in text for path in ("/tmp/", str(Path.cwd()), str(ROOT), run["run_dir"]))


def test_an_unsolved_run_says_what_was_tried():
    calc()
    result(*solving(check=PYTEST, agent=f"{FIX_ADD}; echo All of it is fixed now"), code=1)
    text = cli("show", "--markdown").stdout
    assert text.startswith("**Not solved.**")
    assert "which is no proven result" in text
    assert re.search(r"\| `[^`]*test_negate` \| fails \| fails \|", text)
    assert "## What was tried" in text


def test_an_improvement_gives_its_measurements_but_not_its_holdout():
    project()
    result(*improving("--holdout", "sh measure.sh unseen", agent=ADD_ONE))
    text = cli("show", "--markdown").stdout
    assert "Measured again: 10 → 11" in text
    assert "On the holdout: 10 → 11" in text
    assert "sh measure.sh unseen" not in text


@pytest.mark.parametrize("name", sorted(f"{p.parent.name}/{p.name}" for p in STORED.glob("*/*")))
def test_every_kind_of_stored_run_has_a_report(name):
    run = stored(name)
    summary = Summary(run, view_of(run))
    text = markdown.report(summary)
    assert_inert(text)
    assert text.startswith(f"**{summary.headline}.**")
    assert ("| --- |" in text) >= bool(summary.verdict.table)


def test_a_huge_table_is_cut_and_the_cost_stays():
    run = stored("ended/bench")
    verdict = Verdict(["Many."], table=[["Task"], *[["é" * 150]] * 5000], warnings=["Beware."])
    text = markdown.report(Summary(run, view_of(run), verdict))
    assert 50_000 < len(text.encode()) < 65_000
    assert all(part in text for part in ("more lines", "Beware.", "## Cost"))
