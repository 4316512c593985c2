"""A real Chromium. With FIREFOX set to a program's path, that browser takes its place."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from support import cli


# No longer than a module, since Playwright keeps an event loop running on this thread.
@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        kind, program = playwright.chromium, {"executable_path": chromium}
        if firefox := os.environ.get("FIREFOX"):
            kind, program = (
                playwright.firefox,
                {"executable_path": firefox, "channel": "moz-firefox"},
            )
        # Its socket's path has a limit, which a test's own temporary folder passes.
        browser = kind.launch(**program, env=os.environ | {"TMPDIR": "/tmp"})
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    """Opens an address. The test fails on any error in the page, and on any request elsewhere."""
    faults, pages = [], []

    def open_(address, width=1300, **options):
        is_file = address.startswith("file:")
        home = address.partition("#" if is_file else "?")[0]

        def logged(message):
            if message.type == "error" and (is_file or "Failed to load" not in message.text):
                faults.append(message.text)

        page = browser.new_page(viewport={"width": width, "height": 800}, **options)
        pages.append(page)
        page.on("console", logged)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda r: r.url.startswith((home, "data:")) or faults.append(r.url))
        page.goto(address)
        return page

    yield open_
    for page in pages:
        page.close()
    assert faults == []


@pytest.fixture
def report(visit):
    """Writes a run's report, and opens it with the network off."""

    def open_(*run, link="", **options):
        cli("show", *run, "--html", "report.html")
        return visit(Path("report.html").absolute().as_uri() + link, offline=True, **options)

    return open_
