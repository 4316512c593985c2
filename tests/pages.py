"""What a reader does with a page."""

import contextlib

from playwright.sync_api import expect
from support import started

PATIENT = {"timeout": 30_000}


@contextlib.contextmanager
def running(*arguments):
    with started(*arguments) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def served(run):
    """Yields the address of a run's live page."""
    with running("show", run, "--web") as web:
        yield web.stdout.readline().strip()


def node(page, number):
    return page.locator(f'.node[data-id="{number}"]')


def copied(button):
    """What the clipboard holds, once the keyboard has pressed this button."""
    page = button.page
    button.focus()
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Tab")
    expect(button).to_be_focused()
    page.keyboard.press("Enter")
    expect(button).to_contain_text("Copied")
    page.evaluate("""() => {
        const field = document.body.appendChild(document.createElement("textarea"));
        window.pasted = new Promise((resolve) => field.addEventListener("paste", (event) => {
            resolve(event.clipboardData.getData("text/plain"));
            event.preventDefault();
        }));
        field.focus();
    }""")
    page.keyboard.press("Control+v")
    return page.evaluate("window.pasted")


def rows(table):
    return [row.split("\t") for row in table.locator("tr").all_inner_texts()]
