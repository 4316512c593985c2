"""Tell whether a metric is a timing, which other work on the machine would distort."""

import re
import statistics
from collections.abc import Sequence

from branchwise.evaluators.metric.constraints import Constraints
from branchwise.evaluators.metric.reading import Reading, scores_of
from branchwise.evaluators.metric.scores import SCORE, Reader
from branchwise.evaluators.metric.significance import deviation, is_steady
from branchwise.evaluators.metric.units import involves_time, is_time

_OF_TIME = re.compile(
    r"\w*time|timing|latency|elapsed|duration|took|wall|cpu|speed\w*|throughput|[fqrt]ps|ops"
)
OF_SPEED = re.compile(r"(fast|quick|slow|speed|accelerat).*")
OF_QUALITY = re.compile(
    r"\w*loss|acc|accuracy|err|errors?|auc|f1|precision|recall|perplexity|ppl|bleu|rouge|reward"
    r"|bpb|r?mse|mae|nll|wer|size|bytes"
)
_QUIET = 0.01  # a standard deviation, as a share of the score


def words(name: str) -> list[str]:
    """Split a name or a pattern into its words."""
    spaced = re.sub(r"\\.|(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W_]+", spaced.lower())


def names_time(name: str, unit: str) -> bool:
    """Check whether a value's own name or unit says that it is a time or a rate."""
    in_name = (_OF_TIME.fullmatch(word) or (word[1:] and is_time(word)) for word in words(name))
    return involves_time(unit) or any(in_name)


def is_quiet(scores: Sequence[float]) -> bool:
    return deviation(scores) <= _QUIET * abs(statistics.median(scores))


def is_timing(
    baseline: Sequence[Reading], reader: Reader, constraints: Constraints, goal: str = ""
) -> bool:
    """Check whether the score, or a value with a bound, may depend on how fast the metric runs.

    A quiet score without a name of its own goes by a goal that speaks of quality alone.
    """
    said = words(goal)
    is_of_speed = names_time(goal, "") or any(map(OF_SPEED.fullmatch, said))
    is_in_doubt = is_of_speed or not is_quiet(scores_of(baseline))
    implied = "" if is_in_doubt else " ".join(filter(OF_QUALITY.fullmatch, said))
    units = baseline[0].get("units", {})
    names = [SCORE, *(bound.name for bound in constraints.bounds)]
    seconds = statistics.median(reading["seconds"] for reading in baseline)
    directions = {bound.name: bound.objective for bound in constraints.bounds}
    directions[SCORE] = constraints.objective

    def values(name: str) -> list[float]:
        if name == SCORE:
            return scores_of(baseline)
        return [each["metrics"][name] for each in baseline if name in each["metrics"]]

    return any(
        _may_be_timed(
            name or reader.name or reader.regex or implied, units.get(name, ""), values(name),
            seconds, directions[name].maximize,
        )
        for name in names
    )  # fmt: skip


def _may_be_timed(
    name: str, unit: str, values: Sequence[float], seconds: float, maximize: bool
) -> bool:
    if names_time(name, unit):
        return True
    if unit or any(map(OF_QUALITY.fullmatch, words(name))) or min(values, default=0) < 0:
        return False
    value = statistics.median(values or [0.0])
    if is_steady([value, *values]):  # as a time can be only if it is rounded coarsely
        return not maximize and value % 1 != 0 and seconds / 2 <= value <= seconds
    if maximize:
        return max(values) > 1  # so it may be a rate, and is no share of right answers
    is_the_duration = any(seconds / 10 <= value * unit <= seconds for unit in (1e-3, 1e-6, 1e-9))
    return value <= seconds or is_the_duration or not is_quiet(values)
