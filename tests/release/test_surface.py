"""A program written against a release keeps working: the surface may grow, and never shrink."""

import json

import pytest
from release import surface
from support import ROOT

RELEASED = json.loads((ROOT / "tests/fixtures/surface.json").read_text())


@pytest.mark.parametrize("part", surface.PARTS)
def test_nothing_that_was_released_is_gone(part):
    assert sorted(set(RELEASED[part]) - set(surface.PARTS[part]())) == []
