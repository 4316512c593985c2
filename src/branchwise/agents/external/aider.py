"""aider."""

import json
from contextlib import AbstractAsyncContextManager

from branchwise.agents.base import Project
from branchwise.agents.external.base import AgentProgram, Invocation, Start
from branchwise.models import loop
from branchwise.models.client import Client

_UNATTENDED = """
    --yes-always --no-auto-commits --no-dirty-commits --no-gitignore --no-detect-urls
    --no-show-model-warnings --no-show-release-notes --no-check-update --no-analytics --no-pretty
    --no-stream --no-fancy-input --no-suggest-shell-commands --disable-playwright
""".split()  # noqa: SIM905


class Aider(AgentProgram):
    title = "aider"
    opens_what_is_named = True

    def __init__(self, project: Project, model: str | None, served: Client | None) -> None:
        """`served` is a model of ours, which aider reaches by its address."""
        super().__init__(model)
        self._project, self._served = project, served

    def busy(self) -> AbstractAsyncContextManager[None]:
        server = self._served and self._served.server
        return server.generating() if server else super().busy()

    async def start(self, invocation: Invocation) -> Start:
        desk, model, env = (
            invocation.desk,
            self.model_flags,
            {"LITELLM_LOCAL_MODEL_COST_MAP": "True"},
        )
        if served := self._served:
            address = await loop.call(served.connection.address())
            env["OPENAI_API_KEY"] = env["AIDER_OPENAI_API_KEY"] = address.key or "none"
            name, room = (
                f"openai/{served.endpoint.model}",
                (await served.described()).context_budget // 2,
            )
            facts = {"max_input_tokens": room, "litellm_provider": "openai", "mode": "chat"}
            model = ["--model", name, "--openai-api-base", address.url]
            model += ["--model-metadata-file", str(desk.put(".json", json.dumps({name: facts})))]
        view = await self._project.view(desk.workspace.head, invocation.subject, 20_000)
        scripts = self._project.policy.scripts(list(self._project.commands.values()))
        files = [f"--file={each.path}" for each in view.files[:5]]
        files += [f"--read={path}" for path in scripts]
        argv = [
            "aider",
            "--message-file",
            str(invocation.prompt_file),
            *_UNATTENDED,
            *model,
            *files,
        ]
        return Start(argv, desk.root, env)
