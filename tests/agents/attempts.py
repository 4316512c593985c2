"""Have an agent make one attempt, in this process.

As a script, `attempts.py AGENT SANDBOX` prints the test command that a maker's program names.
"""

import asyncio
import sys
from pathlib import Path

from in_process import open_project, opened

from branchwise.agents.base import PromptContext
from branchwise.agents.choice import agent_for, model_set
from branchwise.code.agent_proposer import AgentProposer
from branchwise.config.spec import AgentConfig, EnvConfig, ModelConfig
from branchwise.engine.budget import Budget
from branchwise.engine.run_state import RunState
from branchwise.engine.scope import Scope
from branchwise.engine.steps import Choice, Step


def attempt(agent, *, name="first", start=None, sandbox=None, edit=(), budget=None, **fields):
    """Open or resume the run, and return the candidate. `fields` are those of the context.

    `agent` is a scripted server, a command, or an `AgentConfig`. With a `budget`, the attempt has a
    step and no journal. Otherwise it has a journal and no step.
    """
    model, env = ModelConfig(), {"sandbox": sandbox} if sandbox else {}
    if hasattr(agent, "url"):
        names = (fields.get("model", "scripted"),)
        agent, model = AgentConfig(), ModelConfig(names, base_url=agent.url, price=(1, 2))
    config = AgentConfig(command=agent) if isinstance(agent, str) else agent
    context = PromptContext("Fix add.", **{"idea": "Fix it."} | fields)

    async def work():
        project = await open_project(edit, env, check="true")
        project.policy.accepts_tests = context.asks_for_test
        made = agent_for(project, config, model, EnvConfig(unconfined=not env), model_set(model), 1)
        async with opened(project) as (run, branches):
            scope, environment = run.scope.child(name), project.environment(branches)
            if budget:
                scope = Scope(RunState(Budget(**budget), 1, 0), Step(1, Choice(0, 0, ()), None, 0))
            run.state.cleanup.callback(environment.close)
            proposer = AgentProposer(made, project.policy, environment)
            workspace = environment.open(start or project.base)
            return await proposer.propose(scope, None, workspace, context)

    return asyncio.run(work())


def cut_journal_after(calls):
    """Leave the journal as a kill would have, once this many calls had been answered."""
    lines = (journal := Path("../run/journal.jsonl")).read_text().splitlines(keepends=True)
    paid = [n for n, line in enumerate(lines) if '"kind":"receipt"' in line and '"hold":' in line]
    journal.write_text("".join(lines[: paid[calls - 1] + 1]))


if __name__ == "__main__":
    sandbox = None if sys.argv[2] == "none" else sys.argv[2]
    made = attempt(AgentConfig(name=sys.argv[1]), sandbox=sandbox, wants_test=True)
    print(made["data"]["test_command"])
