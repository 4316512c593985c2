"""The figures of a replay, from its rows.

A row is one bug. `patches` names each attempt's patch by its content, and `right` says whether it
passes the hidden tests. Once `solve` has run, the row also has `status`, `chose_right` and `used`.
"""

from collections import Counter
from statistics import mean
from typing import Any

Row = dict[str, Any]


def vote(row: Row) -> float:
    """The chance that the most frequent patch is right, if ties are broken at random."""
    counts = Counter(row["patches"])
    right = dict(zip(row["patches"], row["right"], strict=True))
    return mean(right[patch] for patch in counts if counts[patch] == max(counts.values()))


def share(part: float, whole: float) -> str:
    return f"{round(part, 2):g} of {round(whole, 2):g} ({part / whole:.1%})" if whole else "none"


def figures(rows: list[Row]) -> dict[str, str]:
    one = sum(mean(row["right"]) for row in rows)
    best = sum(any(row["right"]) for row in rows)
    found = {
        "One attempt": share(one, len(rows)),
        "A vote": share(sum(map(vote, rows)), len(rows)),
        "The best possible": share(best, len(rows)),
    }
    if not any("status" in row for row in rows):
        return found
    ours = sum(row["chose_right"] for row in rows)
    tested = [row["chose_right"] for row in rows if row["status"] == "self_tested"]
    return found | {
        "Our choice": share(ours, len(rows)),
        "The gap that it closes": share(ours - one, best - one),
        "`self_tested`": share(len(tested), len(rows)),
        "Right among those": share(sum(tested), len(tested)),
        "Attempts used for a bug": f"{mean(row['used'] for row in rows):.2f}",
    }


def table(rows: list[Row]) -> str:
    everywhere = figures(rows)
    mixed = figures([row for row in rows if len(set(row["right"])) > 1])
    lines = ["| | All bugs | Bugs with right and wrong attempts |", "| --- | --- | --- |"]
    lines += [f"| {name} | {everywhere[name]} | {mixed.get(name, 'none')} |" for name in everywhere]
    differing = sum(len(set(row["patches"])) > 1 for row in rows)
    lines += ["", f"The patches differ in text for {differing} of {len(rows)} bugs."]
    if statuses := Counter(row["status"] for row in rows if "status" in row):
        lines.append(", ".join(f"{status}: {count}" for status, count in statuses.most_common()))
    return "\n".join(lines)
