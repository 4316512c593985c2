"""Open the project of `improve`, which starts at HEAD, at --from, or at an earlier run's winner."""

import logging
from dataclasses import replace
from pathlib import Path

from branchwise.code.digest import digest
from branchwise.config.spec import ImproveTask, RunSpec
from branchwise.engine.errors import InputError
from branchwise.engine.journal.history import History
from branchwise.engine.journal.records import Facts
from branchwise.engine.text import clip, one_line, some
from branchwise.env.project import Project, Start, stored_base
from branchwise.evaluators.metric.conclusion import BUILD_IN_SETUP
from branchwise.repo import runners
from branchwise.repo.git import index
from branchwise.repo.git.repository import Repository
from branchwise.repo.paths import matcher
from branchwise.runs import folders
from branchwise.runs.attempt import standing
from branchwise.runs.benchmark import Benchmark
from branchwise.runs.rejections import rejected_nodes
from branchwise.runs.stored import Stored

log = logging.getLogger("branchwise")
_COMMANDS = ("metric", "check", "holdout", "final-check", "same", "setup", "build", "profile")
_MAX_DIGEST = 4000  # characters, over any chain of runs


async def open_project(
    place: Path, spec: RunSpec[ImproveTask], stored: History, has_own_strategy: bool = False
) -> tuple[Project, Facts]:
    """Return the project, and what the run stores of the earlier one that it goes on from."""
    task, repository = spec.task, await Repository.find(place)
    base, earlier = await _starting_point(repository, task.from_, stored)
    files = await repository.files(base)
    if repository.folder and not any(path.startswith(repository.folder) for path in files):
        raise InputError(f"Nothing in {place.absolute()} is committed. Commit it first.")
    given = vars(task) | {"setup": spec.env.setup}
    commands = {name: line for name in _COMMANDS if (line := given[name.replace("-", "_")])}
    if "build" not in commands and runners.compiles(commands.get("setup", "")):
        log.warning(BUILD_IN_SETUP)
    matcher(task.keep, repository.folder, ())  # A broken glob is refused now.
    start = Start(repository, base, stored, not await repository.is_ours(base), has_own_strategy)
    project = await Project.open(start, commands, task, spec.env, spec.model)
    if not stored.header:
        await _warn_of_uncommitted_work(project, spec.search.run_dir)
    return project, earlier


def with_benchmark(project: Project, benchmark: Benchmark | None) -> Project:
    """Return the project with a model's benchmark as its metric. With None, it has no metric."""
    shell = project.shell
    commands = {name: line for name, line in shell.commands.items() if name != "metric"}
    if benchmark is None:
        return replace(project, shell=replace(shell, commands=commands))
    shell = replace(
        shell,
        benchmark=benchmark,
        commands=commands | dict(benchmark.commands),
        scripts=[*shell.scripts, *benchmark.files, *benchmark.held_out],
        # They are on no branch, but git has the objects that their writer committed.
        committed_secrets=shell.committed_secrets.union(benchmark.held_out),
    )
    policy = project.policy.with_benchmark(benchmark.folder, benchmark.held_out)
    return replace(project, shell=shell, policy=policy)


async def known_benchmark(project: Project, task: ImproveTask, stored: History) -> Benchmark | None:
    """Return the benchmark of the stored run, or else that of the run which --from names."""
    if stored.header or task.from_ is None:
        return Benchmark.of(stored)
    if await project.repository.commit_of(task.from_):
        return None
    run = Stored.read(folders.find(task.from_))
    if (benchmark := Benchmark.of(run.history)) is None:
        return None
    name, or_anew = run.folder.name, "or give --from the winner's branch to have a new one written"
    if run.identity["folder"] != project.repository.folder:
        where = run.identity["folder"] or "the repository's top folder"
        raise InputError(f"The benchmark of {name} runs in {where}. Start from there, {or_anew}.")
    if task.minimize if benchmark.maximize else task.maximize:
        better, flag = ("higher", "--minimize") if benchmark.maximize else ("lower", "--maximize")
        raise InputError(f"In the benchmark of {name}, {better} is better. Drop {flag}, {or_anew}.")
    if task.holdout:
        benchmark = replace(
            benchmark, commands={"metric": benchmark.commands["metric"]}, held_out={}
        )
    return replace(benchmark, written_in=benchmark.written_in or name)


async def _warn_of_uncommitted_work(project: Project, run_dir: Path | None) -> None:
    changed, untracked = await index.uncommitted(project.repository)
    untracked = [
        path
        for path in untracked
        if path.rstrip("/") not in (share.path for share in project.shell.shares)
        and not (run_dir and run_dir.is_relative_to(project.repository.top / path))
    ]
    if changed or untracked:
        log.warning(
            "Uncommitted work is left out of the experiments: %s", some(changed + untracked)
        )


async def _starting_point(
    repository: Repository, ref: str | None, stored: History
) -> tuple[str, Facts]:
    """Return the baseline's commit, with the digest and the doubts of any run that made it."""
    if base := await stored_base(repository, stored):
        identity = stored.header["identity"]
        return base, {"learnt": identity["learnt"], "doubts": identity.get("doubts", [])}
    if ref is None:
        return await repository.head(), {"learnt": ""}
    if commit := await repository.commit_of(ref):
        return commit, {"learnt": ""}
    try:
        folder = folders.find(ref)
    except InputError:
        raise InputError(
            f"--from {ref!r} names no commit in {repository.top}, and no run. `git branch` and"
            " `branchwise runs` list them."
        ) from None
    return await _winner_of(repository, Stored.read(folder))


async def _winner_of(repository: Repository, run: Stored) -> tuple[str, Facts]:
    tree, name = run.history.tree, run.folder.name
    if not (end := standing(run.history.ends, tree)):
        raise InputError(f"The run {name} has no confirmed winner. Give --from a branch instead.")
    winner = tree[end["best"]]
    if reason := rejected_nodes(run).get(winner.id):
        raise InputError(
            f"The winner of {name} was turned down ({one_line(reason, 200)}). Resume that run"
            " first, or give --from a branch instead."
        )
    if await repository.lacking([commit := winner.state["commit"]]):
        raise InputError(
            f"The winner of {name} is not in {repository.top}. Fetch {winner.state['branch']}."
        )
    own = f"From an earlier run:\n{digest(tree, winner)}"
    confirmed = (each for each in reversed(run.history.ends) if each["status"] == "improved")
    last = next(each for each in confirmed if each["best"] == winner.id)
    return commit, {
        "learnt": clip(f"{own}\n{run.identity['learnt']}".strip(), _MAX_DIGEST),
        "doubts": [f"Of the run {name}: {doubt}" for doubt in last["evidence"]["doubts"]],
    }
