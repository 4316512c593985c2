"""The evidence on the page of `improve`: paired measurements, shares of the gain, and cases."""

import re
from types import SimpleNamespace

import pytest
from page_evidence import PHONE, clipped, in_folder, is_uncrowned
from playwright.sync_api import expect
from projects import improving, in_steps, no_debugging, printing, project
from support import cli, result, tree_of

from branchwise.evaluators.metric import noise
from branchwise.report import comparisons
from branchwise.runs.evidence import Comparison, Interval

# Only the baseline varies, and a commit with 1 in `c`. Each goes by a count of its own readings, so
# the findings depend on neither the machine's load nor the order within a pair.
MEASURE = """a=$(cat a) b=$(cat b) c=$(cat c) noise=0
echo >> COUNT-$a-$b-$c; n=$(wc -l < COUNT-$a-$b-$c)
if [ $a = 4000 ]; then noise=$((n * 37 % 11 * 30)); fi
if [ $c = 1 ]; then noise=$((n == 1 ? 20 : n % 2 ? -300 : 400)); fi
echo '{"score": '$((a + b + noise))'}'
"""
LONG = "parse_a_large_file_with_many_nested_records[utf-16]"


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    """Two gains, a loss, and a change that is lost in its noise."""
    with in_folder(tmp_path_factory) as folder:
        measure = MEASURE.replace("COUNT", str(folder / "count"))
        project(**{"a": "4000\n", "b": "2000\n", "c": "0\n", "measure.sh": measure})
        edits = "echo 1000 > a", "echo 1000 > b", "echo 3000 > b", "echo 1 > c"
        flags = improving(*no_debugging(), agent=in_steps(*edits), nodes=4, direction="--minimize")
        outcome = result(*flags)
        said = cli("show", "--html", "../page.html", "--node", 1).stdout
    address = (folder / "page.html").as_uri()
    return SimpleNamespace(address=address, outcome=outcome, tree=tree_of(outcome), said=said)


def positions(row):
    """Where the browser has drawn no change, the interval's ends, and the estimate."""
    return row.locator("svg").evaluate("""(svg) => {
        const [zero, interval, point] = [...svg.children].map((each) => each.getBBox());
        return [zero.x, interval.x, interval.x + interval.width, point.x + point.width / 2];
    }""")


@pytest.mark.slow
def test_the_confirmation_is_shown_with_its_interval(noisy, visit):
    card, test = visit(noisy.address).locator("#measurements"), noisy.outcome["verification"]
    expect(card.locator("h2")).to_have_text(["Confirmation", "Each experiment against its parent"])
    row, metric = card.locator("li").first, test["metric"]
    expect(row.locator("a")).to_have_text([f"#{noisy.outcome['best']['id']}", "#0"])
    expect(row).to_contain_text("Better: ")
    low, high = (-100 * gain / metric["baseline"] for gain in reversed(metric["interval"]))
    expect(row).to_contain_text(f" {low:+.1f}% to {high:+.1f}%), from ")
    expect(row).to_contain_text(f"{metric['repeats']} pairs")
    zero, start, end, point = positions(row)
    assert start - 0.1 <= point <= end + 0.1 < zero


@pytest.mark.slow
def test_each_experiment_is_set_against_its_parent_and_unclear_is_a_result(noisy, visit):
    page = visit(noisy.address)
    found = {}
    for row in page.locator("#measurements ul").last.locator("li").all():
        number, against = (int(text[1:]) for text in row.locator("a").all_inner_texts())
        pairs = noisy.tree[number].data["paired"]
        assert against == pairs["against"]
        expect(row.locator("b")).to_have_text(f"{pairs['verdict'].capitalize()}:")
        expect(row).to_contain_text(re.compile(rf"98% interval .* by {pairs['pairs']} pair"))
        zero, start, end, _ = positions(row)
        found[number] = pairs["verdict"], start < zero, zero < end
    assert [found[number] for number in (1, 4, 3)] == [
        ("better", True, False), ("unclear", True, True), ("worse", False, True),
    ]  # fmt: skip
    assert noise._LEVEL == 0.02  # which the page words as 98%


@pytest.mark.slow
def test_a_node_has_its_paired_result_as_a_sentence(noisy, visit):
    sentence = re.compile(r"It is better than the baseline: -\d.* \(98% interval .* of readings\.")
    expect(visit(f"{noisy.address}#node-1").locator("#node")).to_contain_text(sentence)
    assert sentence.search(noisy.said)
    unclear = "It is unclear whether it is better or worse than experiment 2"
    expect(visit(f"{noisy.address}#node-4").locator("#node")).to_contain_text(unclear)


@pytest.mark.slow
def test_each_kept_change_has_its_share_of_the_gain(noisy, visit):
    page = visit(noisy.address)
    card, shares = page.locator("#shares"), {c["id"]: c["share"] for c in noisy.outcome["changes"]}
    expect(card.locator("h2").first).to_have_text("Each change's share of the gain")
    assert shares[1] == pytest.approx(0.75, abs=0.05)
    for number, row in zip((1, 2), card.locator("li").all(), strict=False):
        expect(row).to_contain_text(f"{shares[number]:.0%} #{number}")
        assert row.locator("progress").evaluate("bar => bar.value") == pytest.approx(shares[number])
    card.get_by_role("link", name="#2").click()
    expect(page.locator("#node h2").first).to_contain_text("#2")


@pytest.mark.slow
def test_a_phone_shows_the_plots_and_the_shares(noisy, visit):
    page = visit(noisy.address, width=PHONE)
    assert clipped(page, "#tables li, #tables svg, #tables progress") == []
    assert page.locator("#measurements svg").first.bounding_box()["width"] > PHONE / 2


@pytest.mark.slow
def test_a_phone_shows_a_worse_case_whole(report):
    def cases(one, other):
        return f'{{"score": {one + other}, "cases": {{"{LONG}": {one}, "other": {other}}}}}'

    cli(*printing(cases(1_000_000, 9_000_000), cases(1_047_000, 3_000_000)))
    page = report(width=PHONE)
    expect(page.locator("#tables td", has_text="worse")).to_have_text("+4.7% worse")
    assert clipped(page, "#tables td") == []
    assert not re.search(r"\de\+0", page.locator("body").inner_text() + cli("show").stdout)


@pytest.mark.slow
def test_no_experiment_is_the_best_if_each_is_worse_than_the_baseline(report):
    outcome = result(*printing("10", "12", "11"), code=1)
    page = report()
    assert is_uncrowned(page, cli("show").stdout)
    expect(page.locator("#result h2")).to_have_text("No result to take")
    expect(page.locator("#measurements b")).to_have_text(["Worse:", "Worse:"])
    assert (outcome["best"]["id"], outcome["best"]["score"]) == (2, 11)
    assert "not improved  –" in cli("runs").stdout
    assert "The closest was experiment 2" in cli("show", "--markdown").stdout


@pytest.mark.slow
def test_a_candidate_that_fails_its_confirmation_is_not_the_best(report):
    project()
    cli(*improving("--holdout", "echo $((100 - $(sh measure.sh)))"), code=1)
    page = report()
    assert is_uncrowned(page, cli("show").stdout)
    holdout = page.locator("#measurements li", has_text="The holdout")
    expect(holdout).to_contain_text("Worse: -1.1%, from 90 to 89")


@pytest.mark.parametrize(
    ("old", "new", "interval", "figures"),
    [
        (200, 150, (-60, -40), "-25.0% (range -30.0% to -20.0%), from 200 to 150"),
        (-10, -5, (4, 6), "+50.0% (range +40.0% to +60.0%), from -10 to -5"),
        (0, 2, (-1, 3.5), "+2 (range -1 to +3.5), from 0 to 2"),
        (4_321_000, 4_321_000, None, "+0.0%, from 4321000 to 4321000"),
        (1e308, -1e308, (-float("inf"), 0), "-200.0%, from 1e+308 to -1e+308"),
    ],
)
def test_any_scores_have_figures_and_a_place_on_the_axis(old, new, interval, figures):
    interval = interval and Interval("range", *interval)
    [row] = comparisons.rows([Comparison(1, 0, "", "unclear", old, new, "by 7 pairs", interval)])
    assert row.figures == f"{figures}, by 7 pairs"
    assert 0 < row.low <= row.point <= row.high < 100


def test_no_time_is_said_to_fall_by_more_than_all_of_it():
    interval = Interval("range", -10.7, -9.3)
    compared = Comparison(1, 0, "The metric", "better", 10.0, 0.1, "by 3 pairs", interval)
    assert comparisons.figures(compared).startswith("-99.0% (range -10.7 to -9.3), from 10 to 0.1")
