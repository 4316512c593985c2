"""Which run of the starting code counts, and how many are made, when the check is confined."""

import asyncio
from types import SimpleNamespace

import pytest

from branchwise.env import denials
from branchwise.env.permissions import UNRESTRICTED, Permissions
from branchwise.evaluators.tests.check import not_run
from branchwise.evaluators.tests.confined import confined_alike
from branchwise.repo.git.branches import BrokenBaseline

FAILED = not_run("It exited with status 1.") | {"status": 1}
TESTED = FAILED | {"runners": ["pytest"], "tests": {"a": "failed"}}
STOPPED = FAILED | {"runners": ["pytest"], "tests": {"conftest.py": "unloaded"}}


def compared(free, confined):
    """Return the run that counts, the runs that were validated, and how many more were made."""
    validated, asked = [], []

    async def run_check(permissions):
        asked.append(permissions)
        return free if permissions == UNRESTRICTED else confined

    async def validate(test_run):
        validated.append(test_run)

    shell = SimpleNamespace(permissions=Permissions())
    return asyncio.run(confined_alike(shell, free, run_check, validate)), validated, len(asked)


@pytest.mark.parametrize("start", [TESTED, STOPPED])
def test_a_check_that_ends_alike_is_run_confined_once(start):
    assert compared(start, start) == (start, [start], 1)


def test_a_confined_run_counts_alone_if_only_it_gets_to_the_tests():
    assert compared(STOPPED, TESTED) == (TESTED, [TESTED], 1)


@pytest.mark.parametrize("error", ["getaddrinfo EAI_AGAIN", "cross-device link (os error 18)"])
def test_a_check_that_fails_anyway_is_refused_if_the_sandbox_breaks_it(error, monkeypatch):
    monkeypatch.setattr(denials, "explained", lambda *_: asyncio.sleep(0, "Some advice."))
    with pytest.raises(BrokenBaseline, match="It fails in another way"):
        compared(FAILED | {"output": "1 is not 2"}, FAILED | {"output": error})
