"""Word, for reports, which changes a result holds and what each of them gains."""

from branchwise.code.changes import KeptChange, is_finishing, kept_changes
from branchwise.engine.journal.records import Facts
from branchwise.engine.node import Node
from branchwise.engine.text import one_line, plural
from branchwise.jobs.repository_view import from_git
from branchwise.repo.earlier import Earlier, earlier_changes
from branchwise.report.format import share_of_gain
from branchwise.runs.attempt import attempt
from branchwise.runs.evidence import Share, Shares
from branchwise.runs.stored import Stored

_MAX_EARLIER = 20


def changes(run: Stored, node: Node | None) -> list[KeptChange]:
    return kept_changes(run.history.tree, run.history.steps, node) if node else []


def rows(run: Stored, limit: int = 300) -> list[tuple[str, str]]:
    """List the changes of the result as labelled lines, those of earlier runs first."""
    own, earlier = changes(run, run.best), _latest(run.end.get("earlier"))
    found = [("Earlier", text) for text in earlier]
    found += [(f"Idea {each['id']}", _with_share(each, own, limit)) for each in own]
    return found + [("Gain", text) for text in _by_place(run.end, own)]


def shares(run: Stored, node: Node) -> list[Shares]:
    """Split the gain among a result's changes, and by place if that says more."""
    own, found = changes(run, node), []
    if len(own) > 1 and any(each["share"] for each in own):
        ranked = sorted(own, key=lambda each: -each["share"])
        by_change = [Share(one_line(c["summary"], 300), c["share"], c["id"]) for c in ranked]
        how = "By what each gained over its parent in the search."
        found.append(Shares("Each change's share of the gain", how, by_change))
    if by_place := [Share(part["where"], part["share"]) for part in _parts(run.end, own)]:
        how = "By what was lost when each part was taken out."
        found.append(Shares("Each part's share of the gain", how, by_place))
    return found


def reasons(run: Stored) -> list[str]:
    """Say what the finishing pass has added to the experiments, and what the figures leave out."""
    lines, best = [], run.best
    if best and (whole := attempt(best).get("replaces")) is not None:
        lines.append(f"It is experiment {whole}, less the parts that did not help the metric.")
    if merges := sum(node.also is not None for node in _finishing_nodes(run)):
        lines.append(f"The finishing pass tried {plural(merges, 'merge')}, outside the budget.")
    if "earlier" in run.end:
        lines.append("Your checkout lacks the earlier changes, which the baseline had already.")
    return lines


def for_commit(run: Stored, node: Node, end: Facts) -> tuple[list[str], list[str]]:
    """Return a commit's changes, the greatest gain first, and more lines for its figures."""
    own = sorted(changes(run, node), key=lambda each: -each["share"])
    earlier = [f"From before this run: {text}" for text in _latest(_earlier_now(run, node))]
    figures = [f"Shares of the gain: {text}." for text in _by_place(end, own)]
    if earlier:
        figures.append("The baseline of these figures had the earlier changes already.")
    return [*(_with_share(each, own, 1000) for each in own), *earlier], figures


def result(run: Stored) -> Facts:
    """Return the fields of `--json`. Its count of nodes is that which the budget limits."""
    finishing = [node.id for node in _finishing_nodes(run)]
    fields = {"changes": changes(run, run.best), "finishing": finishing}
    repairs = sum(len(step.nodes) for step in run.history.steps if "repairs" in (step.input or {}))
    return fields | {"nodes": run.nodes - len(finishing) - repairs}


def _finishing_nodes(run: Stored) -> list[Node]:
    return [node for step in run.history.steps if is_finishing(step) for node in step.nodes]


def _with_share(change: KeptChange, among: list[KeptChange], limit: int) -> str:
    text = one_line(change["summary"], limit)
    if len(among) < 2 or not any(each["share"] for each in among):
        return text
    share = (
        f"{share_of_gain(change['share'])} of the gain" if change["share"] else "no gain by itself"
    )
    return f"{text} [{share}]"


def _by_place(end: Facts, own: list[KeptChange]) -> list[str]:
    texts = [f"{share_of_gain(part['share'])} from {part['where']}" for part in _parts(end, own)]
    return ["; ".join(texts)] if texts else []


def _parts(end: Facts, own: list[KeptChange]) -> list[Facts]:
    """Return the shares by place, if they say more than the shares of the experiments do."""
    parts = list(end.get("parts", ()))
    return parts if len(parts) > max(1, len(own)) else []


def _latest(earlier: Earlier | None) -> list[str]:
    texts = [one_line(text, 300) for text in earlier["changes"]] if earlier else []
    if (hidden := len(texts) - _MAX_EARLIER) > 1:
        return [f"{plural(hidden, 'older change')}, which git log lists", *texts[hidden:]]
    return texts


def _earlier_now(run: Stored, node: Node) -> Earlier | None:
    """Look afresh, since the user may have taken the earlier changes since the run ended."""
    if not run.identity.get("from"):
        return None
    commits = run.identity["base"], node.state["commit"]
    return from_git(run, lambda repository: earlier_changes(repository, *commits))
