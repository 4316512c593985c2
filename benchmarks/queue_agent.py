"""An agent for `--agent-command` that replays recorded attempts for each task of a queue.

    queue_agent.py TASKS_FILE LOG_FOLDER

It tells its task by the report in its prompt. Before it changes anything, it looks for the task's
answers in its prompt, its files and its repository. Each run has a folder in the log.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import TypedDict

from replay_agent import git, replay, take_number

CLUE = 200  # characters from the start of a report, which are enough to tell it


class Answers(TypedDict):
    """What a task's agent must not be able to find."""

    lines: list[str]  # that only the true fix, the hidden tests or the hints have
    objects: list[str]  # the later commits, and the files as the fix and the tests leave them


def task_of(prompt: str, tasks: list[dict]) -> dict:
    said = " ".join(prompt.split())
    (task,) = (task for task in tasks if " ".join(task["report"].split())[:CLUE] in said)
    return task


def files_with(lines: list[str], folder: Path) -> list[str]:
    """List the files that hold one of these lines, whether or not git knows them."""
    command = ["grep", "-rlF", "--exclude=*.pack", "-f", "-", str(folder)]
    found = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    if found.returncode not in (0, 1):
        raise OSError(found.stderr)
    return found.stdout.splitlines()


def readable(objects: list[str], folder: Path) -> list[str]:
    """List those of the objects that a repository has, even if no ref leads to them."""
    asked = "\n".join(objects).encode()
    answers = git("-C", str(folder), "cat-file", "--batch-check", given=asked).decode()
    return [line for line in answers.splitlines() if not line.endswith(" missing")]


def look(answers: Answers, prompt: str, folder: Path) -> dict[str, list[str]]:
    return {
        "prompt": [line for line in answers["lines"] if line in prompt],
        "files": files_with(answers["lines"], folder),
        "objects": readable(answers["objects"], folder),
    }


def main() -> None:
    tasks_file, log = map(Path, sys.argv[1:])
    prompt = Path(os.environ["BRANCHWISE_PROMPT_FILE"]).read_text()
    task = task_of(prompt, json.loads(tasks_file.read_text()))
    number = take_number(log / task["id"])
    entry = log / task["id"] / str(number)
    (entry / "started").write_text(str(time.time()))
    found = look(task["answers"], prompt, Path.cwd())
    (entry / "found.json").write_text(json.dumps(found))
    replay("django", task["attempts"], number, task["tree"])


if __name__ == "__main__":
    main()
