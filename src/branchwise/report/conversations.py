"""Convert a run's calls to the page's rows, so that each call of a tool has its own answer.

There are three kinds of row, and each has a `prompt` and a `reply`, in which the page searches.

- A call of a model or an agent has an `id`.
- A call of a tool has the `turn` that made it, and its `place` there. Its arguments are the
  `prompt` of one row, and its answer is the `reply` of a later one.
- A verdict says whether the experiment that a conversation `measured` was `kept`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from branchwise.engine.journal.history import History
from branchwise.engine.journal.records import Call
from branchwise.report import calls
from branchwise.runs.answers import Answer, reply_id

_Row = dict[str, Any]
_RESULT = "The result of {}:\n"  # as `Message.as_text` heads an answer in a prompt
_FAILURE = re.compile(r"\AError:|^\[It exited with status [1-9]", re.MULTILINE)


@dataclass
class _Turn:
    id: int
    tools: list[str]
    answers: dict[int, str] = field(default_factory=dict)  # as the next prompt has them


class Conversations:
    """Read the calls of a history, each once."""

    def __init__(self, history: History) -> None:
        self._history, self._calls, self._answers = history, 0, 0
        self._latest: dict[str, _Turn] = {}  # by the scope in which the conversation runs
        self._turns: dict[tuple[int | None, str], _Turn] = {}  # by step and `reply_id`

    def new_rows(self) -> Iterator[_Row]:
        """Yield the rows for what the history has read since the last call, in its order."""
        for calls_before, receipt in self._history.answers[self._answers :]:
            yield from self._calls_up_to(calls_before)
            self._answers += 1
            yield from _in_step(receipt, self._answer(receipt))
        yield from self._calls_up_to(len(self._history.calls))

    def _calls_up_to(self, end: int) -> Iterator[_Row]:
        for call in self._history.calls[self._calls : end]:
            yield from _in_step(call, self._call(call))
            self._calls += 1

    def _call(self, call: Call) -> Iterator[_Row]:
        scope, prompt, result = _scope(call), call["request"]["prompt"], call["result"]
        if (before := self._latest.get(scope)) and before.answers:
            prompt = prompt.removeprefix("\n\n".join(before.answers.values())).lstrip("\n")
        elif before and (answers := _answers_in(prompt, before.tools)):
            prompt = ""
            for place, text in enumerate(answers):
                failed = bool(_FAILURE.search(text))
                yield {"turn": before.id, "place": place, "reply": text, "failed": failed}
        uses = calls.tool_calls(call)
        turn = self._latest[scope] = _Turn(self._calls, [name for name, _ in uses])
        self._turns[call["step"], reply_id(result["text"], result.get("calls", ()))] = turn
        texts = {"title": calls.title(call), "prompt": prompt, "reply": calls.words(call)}
        yield {"id": turn.id} | texts
        for place, (name, arguments) in enumerate(uses):
            texts = {"title": calls.subject(arguments), "prompt": calls.listed(arguments)}
            yield {"turn": turn.id, "place": place, "tool": name} | texts

    def _answer(self, receipt: Call) -> Iterator[_Row]:
        if receipt["what"] == "verdict":
            measured = int(_scope(receipt).rpartition("/call-")[2])
            yield {"measured": measured, "kept": receipt["result"]["kept"]}
            return
        answer: Answer = receipt["result"]
        if turn := self._turns.get((receipt["step"], answer["reply"])):
            place, tool, text = answer["place"], answer["tool"], answer["text"]
            turn.answers[place] = _RESULT.format(tool) + text
            row = {"turn": turn.id, "place": place, "tool": tool}
            yield row | {"reply": text, "failed": answer["failed"]}


def _in_step(call: Call, rows: Iterator[_Row]) -> Iterator[_Row]:
    return ({"step": call["step"] or 0, "prompt": "", "reply": ""} | row for row in rows)


def _scope(call: Call) -> str:
    return call["key"].rsplit("/", 2)[0]


def _answers_in(prompt: str, tools: list[str]) -> list[str]:
    """Split a prompt into the answers to these calls. Older runs have no receipts of answers."""
    headings = [_RESULT.format(tool) for tool in tools]
    if not (headings and prompt.startswith(headings[0])):
        return []
    answers = [prompt.removeprefix(headings[0])]
    for heading in headings[1:]:
        answers[-1:] = answers[-1].split(f"\n\n{heading}", 1)
    return answers
