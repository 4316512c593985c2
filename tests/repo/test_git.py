"""Our own git commands."""

import asyncio
from pathlib import Path

from branchwise.process import pool
from branchwise.repo import git


def test_many_commands_at_once_share_a_few_supervisors(monkeypatch):
    monkeypatch.setattr(git, "_MAX_RUNNING", 3)
    before = len(pool._all)

    async def ask():
        return await asyncio.gather(*(git.git(Path(), "version") for _ in range(40)))

    assert len(set(asyncio.run(ask()))) == 1
    assert len(pool._all) - before <= 3
