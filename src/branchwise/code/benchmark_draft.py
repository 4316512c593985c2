"""Make a `Benchmark` of the files and the command that an agent has written."""

import posixpath
import re
from typing import TypedDict

from branchwise.repo import git
from branchwise.repo.git import trees
from branchwise.repo.git.repository import File, Repository
from branchwise.runs.benchmark import FOLDER_NAME, Benchmark

_MAX_CHARACTERS = 200_000  # of all its files, which the journal holds
_RUNNERS = {".sh": "sh", ".py": 'PYTHONPATH=".:$PYTHONPATH" python3', ".js": "node", ".mjs": "node"}
_PROGRAM = re.compile(r"(?<![\w-])benchmark(?![\w-])")


class Unusable(Exception):
    """Say what is wrong with a draft, in words for the agent that wrote it."""


class Draft(TypedDict):
    """What an agent has written so far. It is stored as a receipt."""

    files: dict[str, str]  # the text of each, by its path from the top
    command: str
    error: str  # why its last try is of no use, if that is known without running it


async def files_in(repository: Repository, commit: str, folder: str) -> dict[str, str]:
    texts = {}
    for path, file in (await repository.files(commit)).items():
        if path.startswith(folder):
            if (text := await repository.text(file) if file.is_regular else None) is None:
                raise Unusable(f"{path} is not a text file. Make such inputs in code.")
            texts[path] = text
    if sum(map(len, texts.values())) > _MAX_CHARACTERS:
        raise Unusable(f"The files have over {_MAX_CHARACTERS:,} characters. Make inputs in code.")
    return texts


async def commit_with(repository: Repository, base: str, texts: dict[str, str]) -> str:
    """Commit these files on top of `base`, on no branch."""
    entries, write = {}, ("hash-object", "-w", "--stdin")
    blobs = {t: await git.git(repository.top, *write, stdin=t.encode()) for t in {*texts.values()}}
    for path, text in texts.items():
        entries[path] = File("100755" if text.startswith("#!") else "100644", blobs[text])
    tree = await trees.with_files(repository, base, entries)
    return await repository.commit(tree, [base], "Work on a benchmark") if texts else base


def benchmark_of(draft: Draft, folder: str, maximize: bool, wants_holdout: bool) -> Benchmark:
    """Tell the benchmark's files and command from the holdout's, or raise `Unusable`."""
    if draft["error"]:
        raise Unusable(draft["error"])
    texts = draft["files"]
    held_out = {p: text for p, text in texts.items() if _is_holdout(p.removeprefix(folder))}
    files = {path: text for path, text in texts.items() if path not in held_out}
    if not files:
        raise Unusable(f"There is no benchmark in {folder}.")
    lines = draft["command"].split("\n")
    metric = "\n".join(line for line in lines if not _is_holdout(line)).strip()
    metric = metric or _usual_command([path.removeprefix(folder) for path in files])
    if not wants_holdout:
        return Benchmark(folder, {"metric": metric}, files, {}, maximize)
    if not held_out:
        raise Unusable(f"There is no holdout in {folder}.")
    if {*held_out.values()} <= {*files.values()}:
        raise Unusable("The holdout is a copy of the benchmark. Give it other inputs.")
    if (holdout := _PROGRAM.sub("holdout", metric)) == metric:
        holdout = "\n".join(filter(_is_holdout, lines))  # It may have given both commands.
    if not holdout:
        raise Unusable("Name the program `benchmark`, so that its command can run the holdout too.")
    return Benchmark(folder, {"metric": metric, "holdout": holdout}, files, held_out, maximize)


def _is_holdout(text: str) -> bool:
    return "holdout" in text.lower()


def _usual_command(names: list[str]) -> str:
    for extension, runner in _RUNNERS.items():
        if (name := f"benchmark{extension}") in names:
            return f"{runner} {posixpath.join(FOLDER_NAME, name)}"
    raise Unusable("No command was given that runs the benchmark alone.")
