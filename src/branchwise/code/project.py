"""What both jobs make of a repository and its commands, before anything is spent on them."""

import logging
from collections.abc import Mapping

from branchwise.agents.external import agent
from branchwise.config.spec import EnvConfig
from branchwise.engine.errors import InputError
from branchwise.engine.journal.history import History
from branchwise.engine.masking import is_distinctive, secrets
from branchwise.engine.text import some
from branchwise.env import isolation
from branchwise.env.links import shared
from branchwise.env.shell import Shell
from branchwise.models.endpoint import PROVIDERS
from branchwise.repo.git.repository import File, Repository
from branchwise.repo.policy import EditPolicy

log = logging.getLogger("branchwise")


async def stored_base(repository: Repository, stored: History) -> str | None:
    """The commit that a stored run started from."""
    base: str | None = stored.header["identity"]["base"] if stored.header else None
    if base and await repository.commit_of(base) is None:
        raise InputError(
            f"The run started from the commit {base}, which {repository.top} lacks. Use a new"
            " run folder."
        )
    return base


def vetted_links(
    repository: Repository,
    files: Mapping[str, File],
    commands: Mapping[str, str],
    env: EnvConfig,
) -> dict[str, str]:
    isolation.check_commands(repository, files, commands)
    links = isolation.links(repository, files, env.links)
    isolation.check_links(commands, links)
    return links


async def shell_for(
    repository: Repository,
    base: str,
    files: Mapping[str, File],
    commands: Mapping[str, str],
    links: Mapping[str, str],
    policy: EditPolicy,
    env: EnvConfig,
    api_key_env: str | None,
) -> Shell:
    """Also tells the user what is protected."""
    pythons = isolation.pythons(repository, commands, links) if commands else []
    redirects = await isolation.redirects(repository, files, commands, pythons)
    keys = [api_key_env, *(each.variable for each in PROVIDERS.values()), *agent.KEYS]
    log.info("Protected: %s", some(policy.protected()) or "nothing")
    if roots := ", ".join(redirects.get("PYTHONPATH", ())):
        log.info("Python imports from your checkout (%s); each worktree's copy goes first.", roots)
    return Shell(
        commands, env.timeout or 600, env.confines_commands, repository.folder, links,
        redirects, list(filter(None, keys)), pythons, policy.scripts(list(commands.values())),
        await _code_with_secrets(repository, base),
        shared=shared(repository, files, links),
    )  # fmt: skip


async def _code_with_secrets(repository: Repository, base: str) -> list[str]:
    """Find the lines of code that hold a secret such as "postgres", which is also a plain word."""
    words = [secret for secret in secrets() if not is_distinctive(secret)]
    keys = [secret for secret in secrets() if is_distinctive(secret)]
    lines = {line.strip() for line in await repository.lines_with(words, base)} - {*words}
    return sorted(line for line in lines if not any(key in line for key in keys))
