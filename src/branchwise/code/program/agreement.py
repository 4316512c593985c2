"""Choose among passing programs by how they agree on further inputs (CodeT, arXiv 2207.10397).

These inputs have no known answers, so they can choose between programs but never fail one.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from branchwise.env.sandbox.branchwise_harness.statements import RAISED, TOO_SLOW

NO_ANSWER = (RAISED, TOO_SLOW)
_CLEAR_LEAD = 2.0  # in support: a change of one token that the model gave twice
_UNANIMOUS = 3  # programs


class Voter(NamedTuple):
    """Describe a passing program."""

    node: int
    answers: Mapping[str, str]  # by input
    weight: float = 1.0


def winner(voters: Sequence[Voter]) -> Voter:
    """Return the weightiest program of the group that agrees and has the most weight."""

    def rank(voter: Voter) -> tuple[float, float, int]:
        # Between equal groups, the program whose answers most others share wins.
        answered = [pair for pair in voter.answers.items() if pair[1] not in NO_ANSWER]
        shared = sum(other.answers.get(q) == answer for other in voters for q, answer in answered)
        return _support(voter, voters), voter.weight, shared

    return max(voters, key=rank)


def is_clear(voters: Sequence[Voter]) -> bool:
    """Check whether the winner leads by so much that more programs would hardly change it."""
    chosen = winner(voters)
    rivals = [_support(voter, voters) for voter in voters if voter.answers != chosen.answers]
    if not rivals and len(voters) >= _UNANIMOUS:
        return True
    return _support(chosen, voters) - max(rivals, default=0.0) >= _CLEAR_LEAD


def summary(voters: Sequence[Voter]) -> dict[str, Any]:
    """Count the programs that agree with the winner, and give an input on which any differ."""
    answers = winner(voters).answers
    agreeing = sum(voter.answers == answers for voter in voters)
    found: dict[str, Any] = {"programs": len(voters), "agreeing": agreeing, "inputs": len(answers)}
    given = {q: {voter.answers.get(q, RAISED) for voter in voters} for q in answers}
    if split := [question for question in given if len(given[question]) > 1]:
        # Prefer an input on which every program answers: a crash may just mean that it is invalid.
        shown = min(split, key=lambda q: (not given[q].isdisjoint(NO_ANSWER), len(q), q))
        by_node = [{"id": v.node, "answer": v.answers.get(shown, RAISED)} for v in voters]
        found["disagreement"] = {"input": shown, "answers": by_node}
    return found


def _support(voter: Voter, voters: Sequence[Voter]) -> float:
    return sum(other.weight for other in voters if other.answers == voter.answers)
