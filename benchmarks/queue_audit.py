"""Check a queue's promises, by setting its journals beside the log that queue_agent.py keeps."""

import contextlib
import json
import re
import subprocess
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from queue_agent import Answers, look
from swebench import Bug, Judge, git
from swebench_runners import changed_files

SHORTEST_LINE = 24  # characters. A shorter line of a fix could be anywhere by chance.


def hint_for(bug: Bug) -> str:
    return f"This stands for the hints to {bug.id}."


def answers_to(bug: Bug, attempts: list[dict[str, str]], tip: str, judge: Judge) -> Answers:
    """List what gives a bug's answers away, but not what its base, report or attempts also have."""
    diffs = [diff for attempt in attempts for diff in attempt.values()]
    added = re.findall(r"^\+(?!\+\+)[ \t]*(.*\S)", bug.fix + bug.test_patch, re.M)
    lines = sorted({line for line in added if len(line) >= SHORTEST_LINE})
    known = "\n".join([bug.report, *diffs])
    with contextlib.suppress(subprocess.CalledProcessError):  # if the base has none of them
        known += git(judge.checkout, "grep", "-hIF", "-f", "-", bug.base, given="\n".join(lines))

    def blobs(*patches: str) -> set[str]:
        trees = {patch: judge.patched(bug.base, patch) for patch in patches}
        names = [f"{tree}:{path}" for patch, tree in trees.items() for path in changed_files(patch)]
        return set(git(judge.checkout, "rev-parse", *names).split())

    git(judge.checkout, "merge-base", "--is-ancestor", bug.base, tip)
    later = git(judge.checkout, "rev-list", f"{bug.base}..{tip}").split()
    return {
        "lines": [hint_for(bug), *(line for line in lines if line not in known)],
        "objects": [*later, *sorted(blobs(bug.fix, bug.test_patch) - blobs(*diffs))],
    }


class AgentRun(NamedTuple):
    task: str
    number: int


class Receipt(NamedTuple):
    run: AgentRun
    step: int
    is_judged: bool  # whether its step has finished


def records_in(journal: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in journal.read_bytes().split(b"\n")[:-1]]


class Audit:
    def __init__(self, checkout: Path, run: Path, log: Path, tasks: list[dict[str, Any]]):
        self.checkout, self.run, self.log = checkout, run, log
        self.answers = {task["id"]: task["answers"] for task in tasks}
        self.at_kills: list[list[Receipt]] = []
        self.interrupted: set[AgentRun] = set()  # those that a kill found without a receipt

    def journals(self) -> Iterator[tuple[str, Path]]:
        for journal in self.run.glob("tasks/*/journal.jsonl"):
            yield journal.parent.name.partition("-")[2], journal

    def receipts(self) -> list[Receipt]:
        """List the agent's results that have reached a journal."""
        found = []
        for task, journal in self.journals():
            records = records_in(journal)
            finished = {record["step"] for record in records if record["kind"] == "finish"}
            for record in records:
                if record["kind"] == "receipt" and record["what"] == "command":
                    said = re.search(r"[Rr]ecorded attempt (\d+)", record["result"]["text"])
                    assert said, f"the agent failed: {record['result']['text']}"
                    run = AgentRun(task, int(said[1]) - 1)
                    found.append(Receipt(run, record["step"], record["step"] in finished))
        return found

    def agent_runs(self) -> list[AgentRun]:
        """List the agent's runs by its own log, in the order in which they began."""
        files = sorted(self.log.glob("*/*/started"), key=Path.read_text)
        return [AgentRun(file.parent.parent.name, int(file.parent.name)) for file in files]

    def is_checking(self, after: int) -> bool:
        """Say whether the agent has run so often, and a recorded attempt awaits its verdict."""
        return len(self.agent_runs()) > after and not all(r.is_judged for r in self.receipts())

    def is_in_agent(self, after: int) -> bool:
        """Say whether the agent has run so often, and is at work."""
        return len(self.agent_runs()) > after and bool(self.unrecorded() - self.interrupted)

    def unrecorded(self) -> set[AgentRun]:
        return set(self.agent_runs()) - {receipt.run for receipt in self.receipts()}

    def note_kill(self) -> None:
        self.at_kills.append(self.receipts())
        latest = {run.task: run for run in self.agent_runs()}
        self.interrupted |= self.unrecorded() & set(latest.values())

    def check_that_looking_works(self) -> None:
        """Look as the agent does, in the user's checkout, where the answers are."""
        for task, answers in self.answers.items():
            found = look(answers, answers["lines"][0], self.checkout)
            assert all(found.values()), f"the answers to {task} are not found even in the checkout"

    def faults(self, result: dict[str, Any], budget: int) -> Iterator[str]:
        if not len(self.agent_runs()) <= result["usage"]["calls"] <= budget:
            yield f"The agent ran {len(self.agent_runs())} times, for {result['usage']}."
        yield from self._repeats()
        yield from self._unfairness()
        yield from self._leaks()

    def _repeats(self) -> Iterator[str]:
        receipts = self.receipts()
        steps = Counter((receipt.run.task, receipt.step) for receipt in receipts)
        yield from (f"The step {step} was made {n} times." for step, n in steps.items() if n > 1)
        kept = {receipt.run for receipt in receipts if receipt.is_judged}
        earlier = {receipt.run for receipts in self.at_kills for receipt in receipts}
        yield from (f"{run} was recorded, but never judged." for run in earlier - kept)
        yield from (f"{run} is in no journal." for run in self.unrecorded() - self.interrupted)

    def _unfairness(self) -> Iterator[str]:
        made: Counter[str] = Counter()
        for run in self.agent_runs():
            made[run.task] += run not in self.interrupted
            if made[run.task] == 3 and (waiting := self.answers.keys() - made.keys()):
                yield f"{run.task} had a third attempt before {sorted(waiting)} had a first."

    def _leaks(self) -> Iterator[str]:
        for run in set(self.agent_runs()) - self.interrupted:
            found = json.loads((self.log / run.task / str(run.number) / "found.json").read_text())
            yield from (f"{run} found in its {at}: {x[:3]}" for at, x in found.items() if x)
        queue = self.run / "journal.jsonl"
        for task, journal in self.journals():
            for file in (journal, queue):
                text = json.dumps(records_in(file))
                lines = self.answers[task]["lines"]
                yield from (f"{file} holds {x!r}." for x in lines if json.dumps(x)[1:-1] in text)

    def figures(self, result: dict[str, Any], budget: int) -> dict[str, str]:
        receipts = self.receipts()
        made = Counter(Counter(receipt.run.task for receipt in receipts).values())
        lines = sum(len(answers["lines"]) for answers in self.answers.values())
        objects = sum(len(answers["objects"]) for answers in self.answers.values())
        return {
            "Runs of the agent, by its own log": str(len(self.agent_runs())),
            "Calls charged": f"{result['usage']['calls']} of {budget}",
            "Attempts in a journal at each kill": " and ".join(str(len(r)) for r in self.at_kills),
            "Of those, still to be judged": " and ".join(
                str(sum(not receipt.is_judged for receipt in at_kill)) for at_kill in self.at_kills
            ),
            "Runs that a kill cut off before their result": str(len(self.interrupted)),
            "Tasks by their attempts": ", ".join(f"{made[n]} with {n}" for n in sorted(made)),
            "Answers looked for": f"{lines:,} lines and {objects:,} git objects",
            "Broken promises": str(len(list(self.faults(result, budget)))),
        }
