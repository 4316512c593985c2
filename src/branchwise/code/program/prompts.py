"""Build the prompts that draft, repair and review a single program.

Every prompt of a run starts with the same text, so that a server can cache it.

A user's own `repair.j2` and `critic.j2` get the program or its parts as `code`, the same in a fence
as `listing`, an `outline` of the rest, and `partial`, which is true for parts. `repair.j2` also
gets `refusal`, which says why the last reply could not be applied.
"""

import ast
import re
import textwrap
from collections.abc import Sequence
from typing import Any

from branchwise.agents.context.excerpts import Clues, excerpt, failed_tests
from branchwise.code.critic import CRITIQUE
from branchwise.code.program.revision import is_long
from branchwise.engine.node import Node
from branchwise.evaluators.program.suite import Suite
from branchwise.evaluators.program.task import Task
from branchwise.models.fences import fenced
from branchwise.models.prompts import Prompts
from branchwise.models.replies import parse
from branchwise.models.request import Draft, Request, min_tokens_to_return, object_schema, prompted
from branchwise.runs.attempt import attempt

_CALLS_SCHEMA = object_schema(calls={"type": "array", "items": {"type": "string"}, "maxItems": 10})
_MAX_CODE, _MAX_TESTS = 10_000, 2500  # characters shown of a long program, and of its tests
_MIN_EDIT_TOKENS = 200


class ProgramPrompts:
    """Build the model requests for one task."""

    def __init__(self, task: Task, suite: Suite, prompts: Prompts, hints: Sequence[str] = ()):
        self._task, self._suite, self._prompts, self._hints = task, suite, prompts, hints
        self._tested = bool(suite.size)
        # A model that sees the tests import the program tends to copy that line into it.
        imports = rf"(?m)^from {re.escape(task.module)} import (\([^)]*\)|.*)\n+"
        self._tests = re.sub(imports, "", task.tests or "")
        stop = None if "```" in task.task else "\n```"
        self._as_code = {"opening": "```python\n" + _prefill(task.task), "stop": stop}
        # The names that the tests use. They identify the program among a reply's code blocks.
        self.names = set(re.findall(r"\w+", " ".join(suite.sources)))

    def advised(self, hints: Sequence[str]) -> "ProgramPrompts":
        """Return prompts that include the user's hints."""
        return ProgramPrompts(self._task, self._suite, self._prompts, hints) if hints else self

    def _request(
        self, name: str, context_budget: int, tests: str, variables: dict[str, Any], **options: Any
    ) -> Request:
        start = self._prompts(
            "task", task=self._task, tests=tests, room=context_budget, hints=self._hints
        )
        rest = self._prompts(name, room=context_budget, tested=self._tested, **variables)
        return Request(prompted(f"{start}\n\n{rest}"), shared=len(start), **options)

    def _question(self, name: str, variables: dict[str, Any], **options: Any) -> Draft:
        async def draft(context_budget: int) -> Request:
            return self._request(name, context_budget, self._tests, variables, **options)

        return draft

    def _about_program(
        self,
        name: str,
        node: Node,
        others: Sequence[Node],
        variables: dict[str, Any],
        **options: Any,
    ) -> Draft:
        """Ask about a program. If it is long, show only the parts relevant to its failure."""
        code, variables = node.state, variables | {"feedback": node.feedback}
        if not is_long(code):
            return self._question(name, variables | _code_variables(code, code), **options)

        async def draft(context_budget: int) -> Request:
            tests, max_tests = self._tests, min(_MAX_TESTS, context_budget // 4)
            failed = failed_tests(tests, node.feedback, max_tests)
            clues = Clues(
                self._task.task, node.feedback, failed, _mentioned_names(others),
                self._task.start or "", _tries(node, others),
            )  # fmt: skip
            part = excerpt(code, clues, min(_MAX_CODE, context_budget // 2))
            shown = variables | _code_variables(code, part.code, part.outline)
            # The reply may be as long as all that the prompt could have shown.
            limit = (
                {}
                if "schema" in options
                else {"max_answer": 500 + min(len(code), context_budget) // 3}
            )
            tests = tests if len(tests) <= max_tests else failed
            return self._request(name, context_budget, tests, shown, **options, **limit)

        return draft

    def shared(self, program: str) -> float:
        """Estimate the fraction of a prompt for `program` that is the prefix common to all."""
        start = len(self._task.task) + min(len(self._tests), _MAX_TESTS)
        return round(start / (start + min(len(program), _MAX_CODE) + 1), 2)

    def fresh(self) -> Draft:
        """Ask for a draft from nothing."""
        return self._question("draft", {}, **self._as_code)

    def repair(self, parent: Node, others: Sequence[Node]) -> Draft:
        """Ask for a fix to `parent`. `others` are the run's nodes so far."""
        notes = [attempt(node).get("reflection") for node in parent.path()[-3:]]
        latest = [node for node in others if node.parent is parent][-1:]
        refusals = [node.error for node in latest if "refused" in attempt(node)]
        variables = {
            "reflections": list(filter(None, notes)),
            "refusal": next(iter(refusals), None),
        }
        if is_long(parent.state):
            return self._about_program(
                "repair", parent, others, variables, min_answer=_MIN_EDIT_TOKENS
            )
        minimum = min_tokens_to_return(parent.state)
        as_code = self._as_code | ({"stop": None} if "\n```" in parent.state else {})
        return self._about_program(
            "repair", parent, others, variables, min_answer=minimum, **as_code
        )

    def critique(self, node: Node) -> Draft:
        return self._about_program("critic", node, (), {}, schema=CRITIQUE, temperature=0.2)

    def calls(self) -> Draft:
        """Ask for further calls on which to compare the passing programs."""
        return self._question("calls", {}, schema=_CALLS_SCHEMA)


def _code_variables(program: str, code: str, outline: str = "") -> dict[str, Any]:
    listing = fenced(code + "\n", "python")
    return {"code": code, "listing": listing, "outline": outline, "partial": is_long(program)}


def _mentioned_names(nodes: Sequence[Node]) -> list[str]:
    """List the definitions that the latest replies named."""
    names = (name for node in nodes[:-5:-1] for name in attempt(node).get("mentions", ()))
    return list(dict.fromkeys(names))


def _tries(parent: Node, nodes: Sequence[Node]) -> int:
    """Count the attempts that started from `parent` or that have the same score."""
    attempts = (node for node in nodes if node.parent is not None)
    return sum(node.parent is parent or node.score == parent.score for node in attempts)


def read_calls(value: Any) -> list[str]:
    calls = value.get("calls") if isinstance(value, dict) else None
    if not isinstance(calls, list):
        raise ValueError("`calls` must be a list of Python calls")
    return [call for call in calls[:10] if isinstance(call, str) and parse(call)]


def _prefill(task: str) -> str:
    """Return the start of the reply, if the task is a function to complete.

    That is the code up to the function's body, with its docstring cut to one line. Given only the
    signature, a small model goes on to retype the whole docstring.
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
