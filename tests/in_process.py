"""The parts of a search over code, put together in the test's own process."""

import asyncio
import contextlib
import pickle
from pathlib import Path

from branchwise.agents.base import PromptContext
from branchwise.code.problem import CodeProblem
from branchwise.code.proposer import StepPlan, candidate
from branchwise.config.spec import EnvConfig, ModelConfig, RepositoryTask
from branchwise.engine.budget import Budget
from branchwise.engine.drive import drive
from branchwise.engine.journal.history import History
from branchwise.engine.run import Plan, Run
from branchwise.env.project import Project, Start
from branchwise.policies.sample import Sample
from branchwise.repo import git
from branchwise.repo.git import trees
from branchwise.repo.git.branches import Branches, earlier
from branchwise.repo.git.repository import File, Repository


async def open_project(edit=(), env=None, **commands):
    """`env` has fields of `EnvConfig`. Without a `sandbox` among them, there is none."""
    repository = await Repository.find(Path())
    env = EnvConfig(unconfined="sandbox" not in (env or {}), **(env or {}))
    base, task = await repository.head(), RepositoryTask(edit)
    return await Project.open(Start(repository, base), commands, task, env, ModelConfig())


async def commit(repository, parent, files):
    """Commit these files on top of `parent`. None deletes one."""
    entries = dict.fromkeys(files)
    for path, text in files.items():
        if text is not None:
            blob = await git.git(
                repository.top, "hash-object", "-w", "--stdin", stdin=text.encode()
            )
            entries[path] = File("100644", blob)
    return await repository.commit(
        await trees.with_files(repository, parent, entries), [parent], "x"
    )


class Pickling:
    """Stand for a cluster whose workers share no memory with us, though they run in our process."""

    max_losses = 4

    def __init__(self, *names):
        self.names, self.sent, self.clean_ups = list(names or ["worker"]), [], []

    async def workers(self):
        return dict.fromkeys(self.names, 1)

    async def run_on(self, address, measurement):
        if address not in self.names:
            raise ConnectionResetError
        self.sent.append((address, pickled := pickle.dumps(measurement)))
        return pickle.loads(pickle.dumps(await pickle.loads(pickled)()))

    def at_end(self, address, clean_up):
        self.clean_ups.append(clean_up)


class Changes:
    """A proposer that makes each of these changes once. A string is an error instead."""

    def __init__(self, *changes):
        self.pending, self.contexts = list(changes), []

    async def propose(self, scope, parent, workspace, context):
        self.contexts.append(context)
        if isinstance(change := self.pending.pop(0), str):
            return candidate(None, error=change) | {"may_retry": True}
        return candidate(await commit(workspace.repository, workspace.head, change), "Change it")


@contextlib.asynccontextmanager
async def opened(project, nodes=0):
    """Open or resume a run beside the repository, and give it with its branches."""
    folder = Path("../run").absolute()
    stored = earlier(folder, "solve")
    branches = await Branches.open(project.repository, project.base, folder, stored, None)
    origin = {"repository": str(branches.origin)}
    with Run(
        Plan("solve", branches.identity(), Budget(nodes), folder=folder, origin=origin)
    ) as run:
        yield run, branches


def search(make_evaluator, *changes, project=None, environment=None, retries=None, **options):
    """Make each change to the starting commit. Return the problem, and its conclusion."""
    policy = options.pop("policy", Sample())
    proposer, nodes = Changes(*changes), options.pop("nodes", len(changes))

    async def plan(step, scope, parent):
        return StepPlan(proposer, PromptContext("Goal", "Idea"), retries=retries)

    async def work():
        own = await open_project(**(project or {}))
        async with opened(own, nodes) as (run, branches):
            where = own.environment(branches)
            where = environment(where) if environment else where
            evaluator = make_evaluator(run, own, where)
            problem = CodeProblem(run, own, branches, where, evaluator, plan, **options)
            await drive(run, problem, policy)
            problem.proposer = proposer
            return problem, await problem.conclude()

    return asyncio.run(work())


def stored_tree():
    return History.read(Path("../run")).tree
