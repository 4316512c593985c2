"""Choose the token limit of a reply, and adjust it as a run learns how much its model reasons."""

from collections.abc import Callable

from branchwise.models.profile import Profile
from branchwise.models.protocols.quirks import Quirks
from branchwise.models.request import Reply, Request

_REASONING_ALLOWANCE = 25_000  # tokens, as OpenAI's guide advises
_INITIAL_REASONING = 2000  # tokens expected of a reasoning model before its first reply
_ROUND_TO = 250  # tokens; rounding keeps most replies from adding a journal record


def _answer_limit(request: Request, profile: Profile) -> int:
    """Return the limit without reasoning: at least twice what the request says that it needs."""
    return max(request.max_answer or (768 if profile.small else 4096), 2 * request.min_answer)


def reply_range(
    request: Request, what: str, profile: Profile, quirks: Quirks, is_cheap: Callable[[int], bool]
) -> tuple[int, int]:
    """Return the smallest useful reply limit and the largest one worth reserving.

    A model that is not known to reason gets the reasoning allowance only if the resulting limit
    `is_cheap`.
    """
    ceiling = profile.reply or 2**31
    if request.suffix is not None:  # an infill has no reasoning
        most = min(_answer_limit(request, profile), ceiling)
        return min(request.min_answer, most), most
    if request.limit is not None:
        most = min(request.limit, ceiling)
        return min(request.min_answer, most), most
    thought = quirks.get(f"thought:{what}")
    has_reasoned = any(value for name, value in quirks.items() if name.startswith("thought:"))
    reasons = profile.reasons or has_reasoned
    may_reason = profile.reasons is None and thought is None and not profile.small
    most = _answer_limit(request, profile)
    if reasons or (may_reason and is_cheap(most + _REASONING_ALLOWANCE)):
        most += _REASONING_ALLOWANCE
    most = min(max(most, quirks.get(f"room:{what}", 0)), ceiling)
    if thought is None:
        thought = _INITIAL_REASONING if reasons else 0
    return min(request.min_answer + thought, most), most


def learn_from_reply(
    reply: Reply, request: Request, what: str, profile: Profile, quirks: Quirks
) -> Quirks:
    """Return what to remember for this purpose: reasoning length, and a higher limit if needed."""
    thought = round(reply.thought / _ROUND_TO) * _ROUND_TO
    if reply.cut_off:  # the model may have been stuck in a loop
        thought = max(min(thought, _INITIAL_REASONING), quirks.get(f"thought:{what}", 0))
    learned = {} if reply.filtered or reply.garbled else {f"thought:{what}": thought}
    if reply.cut_off and reply.limit >= (default := _answer_limit(request, profile)):
        # A small model that reaches its limit is usually repeating itself.
        raised = min(2 * reply.limit, max(default, 1536 if profile.small else 65_536))
        learned[f"room:{what}"] = max(raised, quirks.get(f"room:{what}", 0))
    return learned
