"""Agents that are programs of their own: aider, Claude Code, Codex, Gemini CLI, or any command."""

import asyncio
import contextlib
import itertools
import json
import logging
import os
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path

from branchwise.engine.budget import Quote, Usage
from branchwise.engine.errors import Exhausted, InputError, Outage, unknown
from branchwise.engine.scope import Scope
from branchwise.engine.text import clip, one_line
from branchwise.engine.values import as_score
from branchwise.execution import pool
from branchwise.execution.command import Command, Limits, Outcome
from branchwise.models import loop
from branchwise.models.client import Client
from branchwise.models.replies import json_values
from branchwise.repo.agents import lockout as quota
from branchwise.repo.agents.builtin import Assignment, Project, Work
from branchwise.repo.checkout import Session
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


async def version(name: str) -> str:
    require(name)
    said = await pool.run(
        Command([name, "--version"], dict(os.environ), "/", limits=Limits(60, MOST_OUTPUT))
    )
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

    async def work(self, scope: Scope, session: Session, assignment: Assignment) -> Work:
        # aider opens every file that a prompt mentions, and edits only those that it has open.
        protected = [] if self.name == "aider" else self.project.rules.protected()
        prompt = self.project.prompts(
            "agent",
            assignment=assignment,
            commands=self.project.commands,
            protected=protected,
            edit=self.project.rules.edit,
        )
        while True:
            key = scope.key("agent")
            if (receipt := scope.run.receipts.get(key)) is None:
                if work := await self._turn(scope, key, session, assignment, prompt):
                    return work
            elif session.adopt(receipt["result"]["worktree"]):
                return Work(**receipt["result"]["work"])

    async def _turn(
        self, scope: Scope, key: str, session: Session, assignment: Assignment, prompt: str
    ) -> Work | None:
        """None if the agent was locked out, and its reset has been waited for."""
        usd = scope.run.plan.budget.usd
        if usd is not None and scope.run.ledger.spent.known_usd > usd - _CENT / 2:
            raise Exhausted("usd")
        before, root = await session.dirt(), await session.used()
        links, limits = session.site.links.values(), Limits(self.timeout, MOST_OUTPUT)
        linked = await asyncio.to_thread(_stamps, links)
        file = root.with_suffix(".md")
        env = session.site.environment(root) | {"BRANCHWISE_PROMPT_FILE": str(file)}
        try:
            file.write_text(prompt, "utf-8", "replace")
            argv = await self._arguments(scope, session, assignment, file, env)
        except OSError as error:
            raise Outage(f"Cannot write {file}: {error.strerror}.") from None
        server = self.served and self.served.server
        with await scope.reserve(_UNBOUNDED) as hold:
            async with server.generating() if server else contextlib.nullcontext():
                folder = root if self.name == "aider" else root / session.site.folder
                outcome = await pool.run(Command(argv, env, str(folder), limits=limits, grace=2))
            said = transcript(
                outcome,
                root,
                [env.get("OPENAI_API_KEY", ""), *(env.get(k, "") for k in session.site.keys)],
            )
            worktree, lockout = await session.open(), quota.lockout(said)
            if lockout or outcome.code in (126, 127):
                idle = not await worktree.changes(
                    session.head, before, self.project.rules.is_litter
                )
                if idle or (lockout and not outcome.ok):
                    usage = self._usage(outcome)
                    hold.release(*[usage] if usage.known_usd else [])
                    lockout = lockout or one_line(said, 300) or "its command cannot be run"
                else:
                    lockout = None
            if not lockout:
                work = Work(
                    before,
                    f"Its last words:\n{said.strip()[-500:]}" * bool(said.strip()),
                    may_retry=False,
                )
                if outcome.exceeded:
                    work = Work(
                        before, f"The agent {pool.ending(outcome, limits)}.", False, void=True
                    )
                if changed := set(linked.items()) ^ set(
                    (await asyncio.to_thread(_stamps, links)).items()
                ):
                    path = min(changed)[0]
                    log.warning(
                        "The agent changed %s, which is linked: that is your own copy.", path
                    )
                    work = Work(
                        before,
                        f"The agent changed {path}, which is linked and protected.",
                        False,
                        void=True,
                    )
                result = {"text": said, "worktree": worktree.name, "work": asdict(work)}
                hold.settle(
                    key,
                    self.name,
                    {"model": self.name, "prompt": prompt},
                    result,
                    self._usage(outcome),
                )
                return work
        await session.close()
        await self._wait_out(scope, lockout, said)
        return None

    async def _wait_out(self, scope: Scope, lockout: str, said: str) -> None:
        wait = quota.reset_in(said, datetime.now().astimezone())
        if (
            wait is None
            or scope.run.plan.budget.seconds is None
            or wait >= scope.run.ledger.seconds_left()
        ):
            fix = (
                "Log it in or mend it"
                if wait is None
                else "Wait, or give a --budget-time that reaches past the reset"
            )
            raise Outage(f"The agent cannot work: {lockout.rstrip('.')}. {fix}, then resume.")
        log.warning("The agent is over its quota. Waiting %.0f s for the reset.", wait)
        await asyncio.sleep(wait + min(60, 1 + wait / 20))

    async def _arguments(
        self,
        scope: Scope,
        session: Session,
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
            usd = scope.run.plan.budget.usd
            left = (
                []
                if usd is None
                else [
                    "--max-budget-usd",
                    f"{max(0.0001, usd - scope.run.ledger.spent.known_usd):.4f}",
                ]
            )
            return [
                "claude",
                "-p",
                prompt,
                "--output-format",
                "json",
                "--permission-mode",
                "acceptEdits",
                *model,
                *left,
            ]
        env["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
        commands = list(self.project.commands.values())
        if self.served:
            endpoint, server = self.served.endpoint, self.served.server
            url, secret = (
                await loop.call(server.start()) if server else (endpoint.url, endpoint.key)
            )
            env["OPENAI_API_KEY"] = env["AIDER_OPENAI_API_KEY"] = secret or "none"
            name, metadata = f"openai/{endpoint.model}", file.with_suffix(".json")
            facts = {
                "max_input_tokens": self.served.prompt_room // 2,
                "litellm_provider": "openai",
                "mode": "chat",
            }
            metadata.write_text(json.dumps({name: facts}))
            model = [
                "--model",
                name,
                "--openai-api-base",
                url,
                "--model-metadata-file",
                str(metadata),
            ]
        view = await self.project.view(
            session.head, f"{assignment.error}\n{assignment.idea}\n{assignment.goal}", 20_000
        )
        return [
            "aider",
            "--message-file",
            str(file),
            *_AIDER,
            *model,
            *(f"--file={each.path}" for each in view.files[:5]),
            *(f"--read={path}" for path in self.project.rules.scripts(commands)),
        ]

    def _usage(self, outcome: Outcome) -> Usage:
        """Claude Code reports its cost. Of the others we know only that they ran."""
        reports = (
            json_values(outcome.stdout.decode(errors="replace")) if self.name == "claude" else ()
        )
        for report in reports:
            if (
                isinstance(report, dict)
                and (usd := as_score(report.get("total_cost_usd"))) is not None
            ):
                counts = report["usage"] if isinstance(report.get("usage"), dict) else {}
                read, wrote = (
                    sum(int(as_score(n) or 0) for name, n in counts.items() if name.endswith(kind))
                    for kind in ("input_tokens", "output_tokens")
                )
                return Usage.of_call(read, wrote, usd, estimated=False)
        return Usage.of_call(0, 0, None, estimated=False)


def _stamps(targets: Iterable[str]) -> dict[str, int]:
    """When each linked file was last written. A link leads out of git's sight."""
    stamps = {}
    for target in targets:
        below = (
            os.path.join(top, name)
            for top, _, names in os.walk(target)
            if "__pycache__" not in top
            for name in names
        )
        for path in (
            itertools.islice(below, _MOST_LINKED_FILES) if os.path.isdir(target) else [target]
        ):
            with contextlib.suppress(OSError):
                stamps[path] = os.stat(path).st_mtime_ns
    return stamps
