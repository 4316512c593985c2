"""How many tokens a reply is allowed, and how few would be of no use."""

from collections.abc import Callable

from branchwise.models.profile import Profile
from branchwise.models.protocols.quirks import Quirks
from branchwise.models.request import Reply, Request

_REASONING = 25_000  # tokens allowed for it, as OpenAI's guide advises
_FIRST_THOUGHT = 2000  # expected of a model that reasons, until it has replied
_STEP = 250  # in which thoughts are remembered, so that not every reply makes a note


def usual(request: Request, profile: Profile) -> int:
    """For the answer alone. Code that is to be returned gets twice its least."""
    return max(request.most or (768 if profile.small else 4096), 2 * request.least)


def reply_range(
    request: Request, what: str, profile: Profile, quirks: Quirks, is_cheap: Callable[[int], bool]
) -> tuple[int, int]:
    """The least and the most. A model of which nothing is known may reason, if that `is_cheap`."""
    if request.suffix is not None:  # a filling has no reasoning
        most = min(usual(request, profile), profile.reply or 2**31)
        return min(request.least, most), most
    if request.limit is not None:
        most = min(request.limit, profile.reply or 2**31)
        return min(request.least, most), most
    thought = quirks.get(f"thought:{what}")
    has_reasoned = any(value for name, value in quirks.items() if name.startswith("thought:"))
    reasons = profile.reasons or has_reasoned
    may_reason = profile.reasons is None and thought is None and not profile.small
    most = usual(request, profile)
    if reasons or (may_reason and is_cheap(most + _REASONING)):
        most += _REASONING
    most = min(max(most, quirks.get(f"room:{what}", 0)), profile.reply or 2**31)
    if thought is None:
        thought = _FIRST_THOUGHT if reasons else 0
    return min(request.least + thought, most), most


def lesson(reply: Reply, request: Request, what: str, profile: Profile, quirks: Quirks) -> Quirks:
    thought = round(reply.thought / _STEP) * _STEP
    if reply.cut_off:  # it may have been going round in circles
        thought = max(min(thought, _FIRST_THOUGHT), quirks.get(f"thought:{what}", 0))
    learned = {} if reply.filtered else {f"thought:{what}": thought}
    if reply.cut_off and reply.limit >= (least := usual(request, profile)):
        # A small model that runs on is mostly repeating itself.
        context_budget = min(2 * reply.limit, max(least, 1536 if profile.small else 65_536))
        learned[f"room:{what}"] = max(context_budget, quirks.get(f"room:{what}", 0))
    return learned
