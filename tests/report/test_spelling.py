"""A score and a state are each spelled in one way, wherever they are shown."""

import pytest
from playwright.sync_api import expect
from support import cli

from branchwise import Budget, search


def searched():
    def propose(node):
        return [{"name": "café", "path": "C:\\users"}]

    return search({}, propose, lambda n: 4321000.0 * n.depth, budget=Budget(1), run_dir="run")


def test_in_the_terminal_and_in_python():
    for text in (repr(searched()), cli("show", "run").stdout):
        assert '{"name":"café","path":"C:\\\\users"}' in text
        assert "4321000" in text
        assert "e+06" not in text


@pytest.mark.slow
def test_on_the_page(report):
    searched()
    page = report("run")
    expect(page.locator("#path")).to_contain_text('{"name":"café"')
    shown = page.locator("main").text_content()
    assert "4321000" in shown
    assert not [spelling for spelling in ("e+06", "u00e9") if spelling in shown]
