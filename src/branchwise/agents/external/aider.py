"""Run aider as an outside agent, on a model of its own or one that branchwise serves."""

import json
from contextlib import AbstractAsyncContextManager

import yaml

from branchwise.agents.base import files_for
from branchwise.agents.external.base import AgentProgram, Invocation, Start
from branchwise.agents.external.logins import aider as logins
from branchwise.agents.external.logins.base import Login, Settings, read
from branchwise.env.project import Project
from branchwise.models import loop
from branchwise.models.client import Client

_UNATTENDED = """
    --yes-always --no-auto-commits --no-dirty-commits --no-gitignore --no-detect-urls
    --no-show-model-warnings --no-show-release-notes --no-check-update --no-analytics --no-pretty
    --no-stream --no-fancy-input --no-suggest-shell-commands --disable-playwright
""".split()  # noqa: SIM905


class Aider(AgentProgram):
    title = "aider"
    opens_what_is_named, writes_outside = True, False

    def __init__(self, project: Project, model: str | None, served: Client | None) -> None:
        """Set aider up. If `served` is given, aider calls that model at its server's address."""
        super().__init__(model)
        self._project, self._served = project, served

    def busy(self) -> AbstractAsyncContextManager[None]:
        server = self._served and self._served.server
        return server.generating() if server else super().busy()

    async def log_in(self, login: Login) -> None:
        project, committed = self._project, Settings()
        for path in (logins.CONFIG, project.shell.folder + logins.CONFIG):
            if path in project.policy.existing:  # From the checkout, which no model can change.
                committed |= read(project.repository.top / path, yaml.safe_load)
        await logins.gather(login, self.model, committed, is_served=bool(self._served))
        if self._served:
            login.reach((await loop.call(self._served.connection.address())).url)

    async def start(self, invocation: Invocation) -> Start:
        folder, model = invocation.folder, self.model_flags
        env = {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        if invocation.asks_for_test:
            env["COLUMNS"] = "2000"  # It would wrap the line that names the test command.
        if served := self._served:
            address = await loop.call(served.connection.address())
            env["OPENAI_API_KEY"] = env["AIDER_OPENAI_API_KEY"] = address.key or "none"
            name = f"openai/{served.endpoint.model}"
            max_input = (await served.stated_profile()).context_budget // 2
            info = {"max_input_tokens": max_input, "litellm_provider": "openai", "mode": "chat"}
            model = ["--model", name, "--openai-api-base", address.url]
            model += ["--model-metadata-file", str(folder.put(".json", json.dumps({name: info})))]
        view = await files_for(self._project, folder.workspace.head, invocation.subject, 20_000)
        scripts = self._project.policy.scripts(list(self._project.commands.values()))
        files = [f"--file={each.path}" for each in view.files[:5]]
        files += [f"--read={path}" for path in scripts]
        argv = ["aider", "--message-file", str(invocation.prompt_file), *_UNATTENDED]
        if folder.is_confined and self._project.shell.committed_secrets:
            argv.append("--no-git")  # The history is withheld, and aider would stop over that.
        return Start([*argv, *model, *files], folder.root, env)
