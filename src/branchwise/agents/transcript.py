"""Hold a conversation's messages, and replace the old ones with a summary when they fill up.

No message that has been sent is ever changed. That would cost the vendor's cache of all that
follows it, and void the signatures of the reasoning there. A summary starts the conversation again
from its opening, which stays cached, and brings no signed reasoning along.
"""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from typing import Any

from branchwise.engine.excerpts import with_errors
from branchwise.engine.text import clip, one_line
from branchwise.models.request import Message, Request

_MAX_SUMMARY = 2000  # tokens
_MIN_SAVING = 8000  # characters; a summary of less would not pay for itself
_LONG_RESULT = 4000  # characters
_ASK = (
    "Your context is nearly full, and the messages after the first will be replaced by your notes. "
    "Call no tool. Write down what you have found, with paths and lines, what you have changed, "
    "what has failed, and what is left to do."
)
_GO_ON = "Those were your notes. The files keep your changes. After the notes came this:"


class Transcript:
    def __init__(self, opening: Request, context_budget: int) -> None:
        self._opening, self.context_budget = opening, context_budget
        self._max_latest = context_budget // 3
        self._notes = ""
        self._earlier: list[Message] = []  # after the opening, as they were last sent
        self._latest: list[Message] = []  # the last reply and its answers, which are still unsent

    def add(self, reply: Message, *answers: Message) -> None:
        self._earlier += self._latest
        self._latest = [reply, *answers]

    def tell(self, news: str) -> None:
        """Add news after the last reply and its answers.

        It joins the last answer, since vendors drop the reasoning before a new turn of the user's.
        """
        if (last := self._latest[-1]).role == "assistant":
            self._latest.append(Message("user", news))
        else:
            self._latest[-1] = replace(last, text=f"{last.text}\n\n{news}")

    def halve_results(self) -> bool:
        """Shorten the long results that have not been sent yet. Return False if there are none."""
        before = _size(self._latest)
        self._latest = [
            replace(message, text=with_errors(message.text, len(message.text) // 2))
            if message.role == "tool" and len(message.text) > _LONG_RESULT
            else message
            for message in self._latest
        ]
        return _size(self._latest) < before

    def record(self) -> dict[str, Any]:
        opening = self._opening
        parts = {"opening": opening.messages, "earlier": self._earlier, "latest": self._latest}
        return {name: list(map(asdict, messages)) for name, messages in parts.items()} | {
            "tools": list(opening.tools), "shared": opening.shared,
            "context_budget": self.context_budget, "notes": self._notes,
        }  # fmt: skip

    @classmethod
    def from_record(cls, record: Mapping[str, Any], sampling: Request) -> "Transcript":
        """Restore a transcript. Its requests take their limits and temperature from `sampling`."""
        first, earlier, latest = (
            [Message(**fields) for fields in record[name]]
            for name in ("opening", "earlier", "latest")
        )
        opening = replace(sampling, messages=first, tools=record["tools"], shared=record["shared"])
        transcript = cls(opening, record["context_budget"])
        transcript._earlier, transcript._latest = earlier, latest
        transcript._notes = record["notes"]
        return transcript

    @property
    def text(self) -> str:
        return "\n".join(message.text for message in self._messages)

    @property
    def _messages(self) -> tuple[Message, ...]:
        return (*self._opening.messages, *self._earlier, *self._latest)

    def request(self) -> Request:
        """Return the request for the next reply."""
        kept = _size(self._opening.messages) + min(_size(self._latest), self._max_latest)
        can_summarise = _size(self._earlier) > max(kept, _MIN_SAVING)
        return replace(self._opening, messages=self._messages, can_summarise=can_summarise)

    def summary_request(self) -> Request | None:
        """Return the request for notes, or None if there is nothing to summarise.

        It goes on from the last request, which is known to fit, and which the vendor has cached.
        """
        if not self._earlier:
            return None
        messages = (*self._opening.messages, *self._earlier)
        request = replace(self._opening, messages=messages, max_answer=_MAX_SUMMARY)
        if messages[-1].role == "user":
            return request.adding(f"\n\n{_ASK}")
        return replace(request, messages=(*messages, Message("user", _ASK)))

    def start_again(self, notes: str) -> None:
        """Keep the opening, the notes and the latest results. Without notes, list the calls."""
        if not notes.strip():
            calls = (call for m in self._earlier if m.role == "assistant" for call in m.calls)
            listed = (one_line(f"{call['name']} {call['arguments']}", 200) for call in calls)
            notes = "\n".join([self._notes or "My calls so far:", *listed])
        self._notes = clip(notes.strip(), self._max_latest)
        share = self._max_latest // len(self._latest)
        is_short = _size(self._latest) <= self._max_latest
        texts = (message.as_text() for message in self._latest)
        latest = [text if is_short else with_errors(text, share) for text in texts]
        self._earlier = []
        self._latest = [
            Message("assistant", self._notes),
            Message("user", "\n\n".join([_GO_ON, *latest, "Go on."])),
        ]


def _size(messages: Iterable[Message]) -> int:
    return sum(len(message.as_text()) for message in messages)
