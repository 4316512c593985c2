"""What a journal's lines hold. `t` is the run's seconds so far, resumes included."""

from typing import Any, Literal, NotRequired, TypedDict

Facts = dict[str, Any]  # a note or an end, whose fields are the job's own


class Terms(TypedDict):
    """What a resume may change."""

    budget: dict[str, Any]
    config: Facts
    run_dir: NotRequired[str]  # where the run was then


class Header(Terms):
    kind: Literal["run"]
    format: int
    created: float
    job: str
    maximize: bool
    seed: int
    identity: Facts


class Begin(TypedDict):
    kind: Literal["begin"]
    step: int
    choice: tuple[int, str, tuple[int, ...]]
    charged: NotRequired[int]
    brief: NotRequired[Facts]


class Finish(TypedDict):
    kind: Literal["finish"]
    step: int
    first: int  # the id of its first node
    nodes: list[Facts]
    charged: int
    usage: NotRequired[Facts]
    lost: NotRequired[Facts]
    outcome: NotRequired[str]
    cut: NotRequired[bool]


class Fix(TypedDict):
    kind: Literal["mend"]
    node: int
    outcome: Facts  # as a node is stored


class Reopen(TypedDict):
    kind: Literal["reopen"]
    steps: list[int]


class Call(TypedDict, total=False):
    """A reserve and a release have `hold` and `usage`. So has the receipt of a paid call."""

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
