"""Define the records in a journal. The field `t` is the run's elapsed seconds, resumes included."""

from typing import Any, Literal, NotRequired, TypedDict

Facts = dict[str, Any]  # a JSON object whose fields the job defines, such as a note


class Resumable(TypedDict):
    """Hold the header's fields that a resume may change."""

    budget: dict[str, Any]
    config: Facts
    run_dir: NotRequired[str]  # the run's folder at that time


class Header(Resumable):
    """Identify the run. This is the journal's first line."""

    kind: Literal["run"]
    format: int
    created: float
    job: str
    maximize: bool
    seed: int
    identity: Facts


class Begin(TypedDict):
    """Record that a step has opened."""

    kind: Literal["begin"]
    step: int
    choice: tuple[int, str, tuple[int, ...]]
    charged: NotRequired[int]
    brief: NotRequired[Facts]  # `Step.input`


class Finish(TypedDict):
    """Record a step's nodes. This closes the step, unless `cut` is set."""

    kind: Literal["finish"]
    step: int
    first: int  # the id of its first node
    nodes: list[Facts]
    charged: int
    usage: NotRequired[Facts]
    lost: NotRequired[Facts]
    outcome: NotRequired[str]
    cut: NotRequired[bool]


class Reevaluation(TypedDict):
    """Record the new outcome of a failed node that was evaluated again."""

    kind: Literal["mend"]
    node: int
    outcome: Facts  # in the form of `node.to_record`


class Reopen(TypedDict):
    """Record that steps which closed without a node will be tried again."""

    kind: Literal["reopen"]
    steps: list[int]


class Call(TypedDict, total=False):
    """Record a call's reservation, its release, or its result (a receipt).

    All three have `hold` and `usage`, except for the receipt of an unpaid call. Each record of a
    hold replaces the `usage` of the one before, so a further `reserve` revises the worst case.
    """

    kind: Literal["reserve", "release", "receipt"]
    step: int | None
    hold: str
    usage: Facts
    key: str
    what: str
    request: Facts
    result: Any
    ms: int
    charged: int
    t: float
