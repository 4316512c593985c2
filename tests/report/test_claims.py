"""The page claims no more than the run knows: no direction for a metric, and no false winner."""

import pytest
from pages import node
from playwright.sync_api import expect
from projects import improving, printing, project
from support import cli

from branchwise import Evaluation, search

pytestmark = pytest.mark.slow


def test_no_front_is_drawn_until_the_reader_gives_a_direction(report):
    evaluate = lambda node: Evaluation(node.state, metrics={"time_saved": node.state})
    search(0, lambda n: [] if n.id else [1, 2], evaluate, run_dir="run")
    page = report("run")
    expect(page.locator("#front")).to_have_text(
        "To see the front, say which way is better for time_saved."
    )
    assert page.locator("#scatter .front").get_attribute("d") == ""
    assert page.locator("#scatter .dots").get_attribute("d").count("M") == 3
    page.locator("#x-direction").select_option("max")
    expect(page.locator("#front a")).to_have_text(["#2"])
    page.locator("#y-metric").select_option("time_saved")
    expect(page.locator("#y-direction")).to_have_value("max")


def test_a_bound_on_one_side_gives_a_metric_its_direction(report):
    project()
    metric = """echo '{"score": '$(cat value.txt)', "size": 5, "hits": 5, "cost": 5}'"""
    bounds = ["size>=1", "hits<=9", "cost>=1", "cost<=9"]
    cli(
        *improving(
            *(f"--require={bound}" for bound in bounds), "--edit", "value.txt", metric=metric
        )
    )
    page = report()
    for name, direction in (("size", "max"), ("hits", "min"), ("cost", ""), ("score", "max")):
        page.locator("#x-metric").select_option(name)
        expect(page.locator("#x-direction")).to_have_value(direction)


def test_a_run_of_losers_has_no_star_and_opens_on_the_closest_one(report):
    cli(*printing("10", "30", "20"), code=1)
    page = report()
    expect(page.locator("#node h2")).to_have_text("#2 · score 20")
    expect(node(page, 2)).to_contain_class("selected")
    shown = page.locator("#searched").inner_text() + page.locator("#tree").text_content()
    assert [text for text in ("★", "inning path") if text in shown] == []
    assert page.locator("#tree .winning").get_attribute("d") == ""
