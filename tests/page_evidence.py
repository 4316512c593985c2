"""What the tests of a run's evidence share."""

import contextlib
import json

import pytest

PHONE = 390


@contextlib.contextmanager
def in_folder(tmp_path_factory):
    """Work in a new folder's `project`, for a run that several tests share."""
    folder = tmp_path_factory.mktemp("evidence").resolve()
    (folder / "project").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        patch.chdir(folder / "project")
        yield folder


def facts_of(page):
    return json.loads(page.locator("#data").text_content())["news"]["facts"]


def clipped(page, selector):
    """The texts of those elements that reach beyond their card, or beyond the screen."""
    assert page.locator(selector).count()
    return page.locator(selector).evaluate_all("""(all) => all.filter((each) => {
        const edge = (each.closest(".wide") ?? each.closest(".card")).getBoundingClientRect().right;
        return each.getBoundingClientRect().right > Math.min(edge, innerWidth) + 1;
    }).map((each) => each.textContent)""")


def is_uncrowned(page, said):
    """Neither the page nor the terminal's report `said` marks a best result, or a path to one."""
    shown = page.locator("body").inner_text()
    assert not [mark for mark in ("Best result", "★", "winning path") if mark in shown]
    assert not [mark for mark in ("★", "•", "\nIdea ", "\nStep ") if mark in said]
    return facts_of(page)["best"] is None
