"""What `solve` asks a model. Every prompt of a run starts alike, so a server can cache that."""

import ast
import re
import textwrap
from pathlib import Path
from typing import Any

from branchwise.engine.tree import Node
from branchwise.engine.values import as_score
from branchwise.models.prompts import Prompts
from branchwise.models.replies import parse
from branchwise.models.request import Draft, Request, least_to_return, object_schema, prompted
from branchwise.solve.program.data import attempt
from branchwise.solve.program.suite import Suite
from branchwise.solve.program.task import Task

_CRITIQUE = object_schema(
    reasoning={"type": "string", "maxLength": 400},
    reward={"type": "number", "minimum": 0, "maximum": 1},
) | {"additionalProperties": False}
_CALLS = object_schema(calls={"type": "array", "items": {"type": "string"}, "maxItems": 10})


class Questions:
    def __init__(self, task: Task, suite: Suite, overrides: Path | None) -> None:
        self._task, self._prompts = task, Prompts(["branchwise.solve"], overrides)
        self._tested = bool(suite.size)
        # A model that sees the tests import the program tends to copy that line into it.
        imports = rf"(?m)^from {re.escape(task.module)} import (\([^)]*\)|.*)\n+"
        self._tests = re.sub(imports, "", task.tests or "")
        stop = None if "```" in task.task else "\n```"
        self._as_code = {"opening": "```python\n" + _head(task.task), "stop": stop}
        # The names that the tests use, by which the program is told from other code in a reply.
        self.names = set(re.findall(r"\w+", " ".join(suite.sources)))

    def _question(self, name: str, facts: dict[str, Any], **options: Any) -> Draft:
        async def draft(room: int) -> Request:
            start = self._prompts("task", task=self._task, tests=self._tests, room=room)
            rest = self._prompts(name, room=room, tested=self._tested, **facts)
            return Request(prompted(f"{start}\n\n{rest}"), shared=len(start), **options)

        return draft

    def fresh(self) -> Draft:
        return self._question("draft", {}, **self._as_code)

    def repair(self, parent: Node) -> Draft:
        notes = [attempt(node).get("reflection") for node in parent.path()[-3:]]
        code, reflections = parent.state, list(filter(None, notes))
        facts = {"code": code, "feedback": parent.feedback, "reflections": reflections}
        return self._question("repair", facts, least=least_to_return(code), **self._as_code)

    def critique(self, code: str, feedback: str) -> Draft:
        facts = {"code": code, "feedback": feedback}
        return self._question("critic", facts, schema=_CRITIQUE, temperature=0.2)

    def calls(self) -> Draft:
        return self._question("calls", {}, schema=_CALLS)


def read_critique(value: Any) -> tuple[float, str]:
    reward = as_score(value.get("reward")) if isinstance(value, dict) else None
    if reward is None or not 0 <= reward <= 1:
        raise ValueError("`reward` must be a number from 0 to 1")
    return reward, str(value.get("reasoning") or "")[:2000]


def read_calls(value: Any) -> list[str]:
    calls = value.get("calls") if isinstance(value, dict) else None
    if not isinstance(calls, list):
        raise ValueError("`calls` must be a list of Python calls")
    return [call for call in calls[:10] if isinstance(call, str) and parse(call)]


def _head(task: str) -> str:
    """If the task is a function to complete: its code up to the body, with a one-line docstring.

    Given the bare signature, a small model goes on to retype the whole docstring.
    """
    tree = parse(task)
    last = tree.body[-1] if tree and tree.body else None
    if not isinstance(last, ast.FunctionDef) or len(last.body) > 1:
        return ""
    docstring, lines = last.body[0], task.split("\n")
    if not (about := ast.get_docstring(last)) or docstring.lineno == last.lineno:
        return ""
    sentence = re.split(r"(?<=\.)\s|\n\s*\n|>>>", about)[0].replace('"', "'").replace("\\", "/")
    indent = lines[docstring.lineno - 1][: docstring.col_offset]
    signature = "\n".join(lines[: docstring.lineno - 1]).strip()
    return f'{signature}\n{indent}"""{textwrap.shorten(sentence, 90, placeholder=" ...")}"""\n'
