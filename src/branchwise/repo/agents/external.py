"""Agents that are programs of their own: aider, Claude Code, Codex, Gemini CLI, or any command."""

import asyncio
import contextlib
import itertools
import json
import logging
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path

from branchwise.engine.budget import NOTHING, Quote, Usage
from branchwise.engine.errors import Exhausted, InputError, Outage, unknown
from branchwise.engine.scope import Scope
from branchwise.engine.text import clip, one_line
from branchwise.engine.values import as_score
from branchwise.execution import pool
from branchwise.execution.command import Command, Limits, Outcome
from branchwise.models import loop
from branchwise.models.client import Client
from branchwise.models.replies import json_values
from branchwise.repo.agents.base import Assignment, Project, Turn
from branchwise.repo.agents.lockout import locked_out, reset_in
from branchwise.repo.checkout import Checkout
from branchwise.repo.git.worktrees import Dirt
from branchwise.repo.shell import MOST_OUTPUT, transcript

log = logging.getLogger("branchwise")
AGENTS = {
    "aider": "uv tool install aider-chat",
    "claude": "npm install -g @anthropic-ai/claude-code",
    "codex": "npm install -g @openai/codex",
    "gemini": "npm install -g @google/gemini-cli",
}
_AIDER = """
    --yes-always --no-auto-commits --no-dirty-commits --no-gitignore --no-detect-urls
    --no-show-model-warnings --no-show-release-notes --no-check-update --no-analytics --no-pretty
    --no-stream --no-fancy-input --no-suggest-shell-commands --disable-playwright
""".split()  # noqa: SIM905
_UNBOUNDED = Quote(0, 0, 0, lambda read, written: None)
_CENT = 0.01
_MOST_LINKED_FILES = 100_000
_CACHES = re.compile(r"/(__pycache__|\.cache|\.vite)(/|$)")  # which running the tests writes to


async def version(name: str) -> str:
    require(name)
    limits = Limits(60, MOST_OUTPUT)
    said = await pool.run(Command([name, "--version"], dict(os.environ), "/", limits=limits))
    if not said.ok:
        raise InputError(f"`{name} --version` failed: {one_line(said.output)} Run: {AGENTS[name]}")
    return one_line(said.output)


def require(name: str) -> None:
    if name not in AGENTS:
        raise unknown("agent", name, ["builtin", *AGENTS])
    if shutil.which(name) is None:
        raise InputError(f"{name} is not on the PATH. To use it, run: {AGENTS[name]}")


@dataclass(frozen=True)
class Outside:
    project: Project
    name: str  # one of AGENTS, or "command"
    timeout: float
    command: str = ""
    model: str | None = None
    served: Client | None = None  # a model of ours, which aider reaches by its address

    async def work(self, scope: Scope, checkout: Checkout, assignment: Assignment) -> Turn:
        # aider opens every file that a prompt mentions, and edits only those that it has open.
        project, rules = self.project, self.project.rules
        protected = [] if self.name == "aider" else rules.protected()
        facts = {"commands": project.commands, "protected": protected, "edit": rules.edit}
        prompt = project.prompts("agent", assignment=assignment, **facts)
        while True:
            key = scope.key("agent")
            if (receipt := scope.account.recall(key)) is None:
                if work := await self._turn(scope, key, checkout, assignment, prompt):
                    return work
            elif checkout.adopt(receipt["result"]["worktree"]):
                return Turn(**receipt["result"]["work"])

    async def _turn(
        self, scope: Scope, key: str, checkout: Checkout, assignment: Assignment, prompt: str
    ) -> Turn | None:
        """None if the agent was locked out, and its reset has been waited for."""
        usd = scope.account.ledger.budget.usd
        if usd is not None and scope.account.ledger.spent.known_usd > usd - _CENT / 2:
            raise Exhausted("usd")
        before, root = await checkout.dirt(), await checkout.used()
        links, limits = checkout.shell.links.values(), Limits(self.timeout, MOST_OUTPUT)
        linked = await asyncio.to_thread(_stamps, links)
        file = root.with_suffix(".md")
        env = checkout.shell.environment(root) | {"BRANCHWISE_PROMPT_FILE": str(file)}
        try:
            file.write_text(prompt, "utf-8", "replace")
            argv = await self._arguments(scope, checkout, assignment, file, env)
        except OSError as error:
            raise Outage(f"Cannot write {file}: {error.strerror}.") from None
        server = self.served and self.served.server
        with await scope.reserve(_UNBOUNDED) as hold:
            async with server.generating() if server else contextlib.nullcontext():
                folder = root if self.name == "aider" else root / checkout.shell.folder
                outcome = await pool.run(Command(argv, env, str(folder), limits=limits, grace=2))
            keys = [env.get(name, "") for name in ("OPENAI_API_KEY", *checkout.shell.keys)]
            said, usage = transcript(outcome, root, keys), self._usage(outcome)
            if not (lockout := await self._lockout(checkout, before, outcome, said)):
                changed = linked.items() ^ (await asyncio.to_thread(_stamps, links)).items()
                turn = _turn_of(before, said, outcome, limits, sorted(dict(changed)))
                worktree = await checkout.open()
                result = {"text": said, "worktree": worktree.name, "work": asdict(turn)}
                hold.settle(key, self.name, {"model": self.name, "prompt": prompt}, result, usage)
                return turn
            hold.release(usage if usage.known_usd else NOTHING)
        await checkout.close()
        await self._wait_out(scope, lockout, said)
        return None

    async def _lockout(
        self, checkout: Checkout, before: Dirt, outcome: Outcome, said: str
    ) -> str | None:
        """Why the agent could not work, if that is so."""
        lockout = locked_out(said)
        if not lockout and outcome.code not in (126, 127):
            return None
        worktree = await checkout.open()
        worked = await worktree.changes(checkout.head, before, self.project.rules.is_litter)
        if worked and (outcome.ok or not lockout):
            return None
        return lockout or one_line(said, 300) or "its command cannot be run"

    async def _wait_out(self, scope: Scope, lockout: str, said: str) -> None:
        wait, ledger = reset_in(said, datetime.now().astimezone()), scope.account.ledger
        if wait is None or ledger.budget.seconds is None or wait >= ledger.seconds_left():
            later = "Wait, or give a --budget-time that reaches past the reset"
            fix = "Log it in or mend it" if wait is None else later
            raise Outage(f"The agent cannot work: {lockout.rstrip('.')}. {fix}, then resume.")
        log.warning("The agent is over its quota. Waiting %.0f s for the reset.", wait)
        await asyncio.sleep(wait + min(60, 1 + wait / 20))

    async def _arguments(
        self,
        scope: Scope,
        checkout: Checkout,
        assignment: Assignment,
        file: Path,
        env: dict[str, str],
    ) -> Sequence[str]:
        model = ["--model", self.model] if self.model else []
        prompt = clip(file.read_text("utf-8"), 30_000).replace("\0", "")  # an argument has a limit
        if self.name == "command":
            return ["/bin/sh", "-c", self.command]
        if self.name == "codex":
            return ["codex", "exec", "--sandbox", "workspace-write", *model, prompt]
        if self.name == "gemini":
            return ["gemini", "--approval-mode", "auto_edit", "--skip-trust", *model, "-p", prompt]
        if self.name == "claude":
            options = ["--output-format", "json", "--permission-mode", "acceptEdits", *model]
            if (usd := scope.account.ledger.budget.usd) is not None:
                left = max(0.0001, usd - scope.account.ledger.spent.known_usd)
                options += ["--max-budget-usd", f"{left:.4f}"]
            return ["claude", "-p", prompt, *options]
        env["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
        commands = list(self.project.commands.values())
        if self.served:
            endpoint, room = self.served.endpoint, (await self.served.profile(scope)).room // 2
            address = await loop.call(self.served.connection.address())
            url, secret = address.url, address.key
            env["OPENAI_API_KEY"] = env["AIDER_OPENAI_API_KEY"] = secret or "none"
            name, metadata = f"openai/{endpoint.model}", file.with_suffix(".json")
            facts = {"max_input_tokens": room, "litellm_provider": "openai", "mode": "chat"}
            metadata.write_text(json.dumps({name: facts}))
            model = ["--model", name, "--openai-api-base", url]
            model += ["--model-metadata-file", str(metadata)]
        view = await self.project.view(checkout.head, assignment.subject, 20_000)
        files = [f"--file={each.path}" for each in view.files[:5]]
        files += [f"--read={path}" for path in self.project.rules.scripts(commands)]
        return ["aider", "--message-file", str(file), *_AIDER, *model, *files]

    def _usage(self, outcome: Outcome) -> Usage:
        """Claude Code reports its cost. Of the others we know only that they ran."""
        said = outcome.stdout.decode(errors="replace") if self.name == "claude" else ""
        for report in (value for value in json_values(said) if isinstance(value, dict)):
            if (usd := as_score(report.get("total_cost_usd"))) is not None:
                counts = report["usage"] if isinstance(report.get("usage"), dict) else {}
                read, wrote = (
                    sum(int(as_score(n) or 0) for name, n in counts.items() if name.endswith(kind))
                    for kind in ("input_tokens", "output_tokens")
                )
                return Usage.of_call(read, wrote, usd, estimated=False)
        return Usage.of_call(0, 0, None, estimated=False)


def _turn_of(before: Dirt, said: str, outcome: Outcome, limits: Limits, linked: list[str]) -> Turn:
    """`linked` holds the linked files that the agent changed."""
    if linked:
        remark = f"The agent changed {linked[0]}, which is linked and protected."
    elif outcome.exceeded:
        remark = f"The agent {pool.ending(outcome, limits)}."
    else:
        remark = f"Its last words:\n{said.strip()[-500:]}" if said.strip() else ""
    void = bool(linked or outcome.exceeded)
    return Turn(before, remark, may_retry=False, void=void, linked=linked[0] if linked else "")


def _stamps(targets: Iterable[str]) -> dict[str, int]:
    """When each linked file was last written. A link leads out of git's sight."""
    stamps = {}
    for target in targets:
        folders = (each for each in os.walk(target) if not _CACHES.search(each[0][len(target) :]))
        below = (os.path.join(top, name) for top, _, names in folders for name in names)
        paths = below if os.path.isdir(target) else [target]
        for path in itertools.islice(paths, _MOST_LINKED_FILES):
            with contextlib.suppress(OSError):
                stamps[path] = os.stat(path).st_mtime_ns
    return stamps
