"""Format a run as the text of a pull request, or of a comment on what it tried."""

from collections.abc import Sequence

from branchwise.engine.node import Node
from branchwise.engine.text import one_line, plural
from branchwise.report.format import failures, number
from branchwise.report.markup import Markup
from branchwise.report.public import Public, without_instructions
from branchwise.report.summary import Summary
from branchwise.runs.view import Description

_MAX_BYTES = 60_000  # GitHub takes 65,536 characters, and a caller may add a link
_MAX_TRIED, _MAX_CAUSES = 10, 5
# The holdout is kept from models, which may read an issue's comments.
_PRIVATE_FACTS = ("Holdout", "Started")
_Block = list[str]  # a paragraph, or the lines of a list or a table, of which the last may go


def report(summary: Summary, node: Node | None = None, more_doubts: Sequence[str] = ()) -> str:
    """Format the report: on the run's verdict, or on a `node` whose change is taken instead."""
    run, view, taken, doubts = summary.run, summary.view, None, list(more_doubts)
    if node and not (run.is_success and run.best and node.id == run.best.id):
        taken, doubts = view.describe(run, node), [*view.doubts(run, node), *doubts]
    parts = _Parts(summary, taken)
    sections = {
        "": parts.verdict(),
        "Cause": parts.cause(),
        "Change": parts.change(),
        "Result": parts.answer(),
        "Evidence": parts.evidence(),
        "What was tried": parts.tried(),
        "Doubts": parts.doubts(doubts),
        "Cost": parts.cost(),
    }
    allowed = _allowance([block for blocks in sections.values() for block in blocks])
    texts = []
    for heading, blocks in sections.items():
        if fitted := [_fitted(block, allowed) for block in blocks if block]:
            texts += [f"## {heading}", *fitted] if heading else fitted
    return without_instructions("\n\n".join(texts)) + "\n"


class _Parts:
    """Word each section of the report, as blocks of Markdown."""

    def __init__(self, summary: Summary, taken: Description | None) -> None:
        self._summary, self._run, self._view = summary, summary.run, summary.view
        self._markup, self._taken = Markup(Public(summary.run)), taken
        best = self._run.best
        self._change = taken or (self._view.describe(self._run, best) if best else None)
        self._is_result = bool(taken) or (self._run.is_success and not summary.is_turned_down)

    def verdict(self) -> list[_Block]:
        summary, line = self._summary, self._markup.line
        reasons = summary.verdict.reasons
        lead = f"**{line(summary.headline)}.** {line(' '.join(reasons[:1]))}"
        if self._taken:
            lead = f"This is the change of {self._view.noun} {self._taken.node}."
        stop = [] if self._is_result else [line(summary.why_stopped())]
        task = [f"**Task:** {line(self._run.title, 300)}"] if self._run.title else []
        return [[lead], stop, task]

    def cause(self) -> list[_Block]:
        if not (change := self._change):
            return []
        markup, blocks = self._markup, []
        if change.cause:
            blocks.append([f"In the model's words: {markup.line(change.cause)}"])
        if change.symptom:
            blocks += [["On the starting code:"], [markup.block(change.symptom)]]
        return blocks or [["The model named none."] * self._is_result]

    def change(self) -> list[_Block]:
        if not (self._change and self._change.node):
            return []
        rank, name = "best" if self._summary.best else "closest", self._view.noun
        which = f"The {rank} was {name} {self._change.node}, which is no proven result."
        files = ", ".join(f"`{path}`" for path in self._change.files)
        return [
            [] if self._is_result else [f"{which} In the model's words:"],
            [self._markup.item(text) for text in self._change.summaries],
            [f"Files: {self._markup.line(files)}"] if files else [],
        ]

    def answer(self) -> list[_Block]:
        answer = self._summary.verdict.answer
        return [[self._markup.block(answer)]] if answer and not self._change else []

    def evidence(self) -> list[_Block]:
        markup, verdict, change = self._markup, self._summary.verdict, self._change
        tests = markup.table(change.tests) if change else []
        if self._taken:
            return [
                list(map(markup.item, self._taken.claims)),
                tests,
                markup.table(self._taken.cases),
            ]
        private = [*_PRIVATE_FACTS, *["Agent"] * bool(self._run.identity.get("agent_command"))]
        facts = [(label, text) for label, text in self._summary.facts() if label not in private]
        return [
            [markup.item(reason) for reason in verdict.reasons[1:]],
            tests,
            markup.table(verdict.table),
            markup.table(verdict.bounds),
            [markup.line(footnote) for footnote in verdict.footnotes],
            [markup.item(text, label) for label, text in facts if text],
        ]

    def tried(self) -> list[_Block]:
        """List the best nodes and the commonest failures, for a run without a result."""
        run, view = self._run, self._view
        if self._is_result or not (view.has_tree and run.nodes):
            return []
        tree = run.history.tree
        nodes = {node.id: node for node in (*tree.top(_MAX_TRIED), *tree.nodes[: _MAX_TRIED + 1])}
        listed = sorted([each for each in nodes if each][:_MAX_TRIED])
        rows = [[view.noun.capitalize(), "Score", "Outcome"], *(self._row(tree[n]) for n in listed)]
        if hidden := run.nodes - len(listed):
            rows.append([f"{hidden:,} more", "", ""])
        causes = failures(run, view)[:_MAX_CAUSES] if hidden else []
        counts = [self._markup.item(f"{group.size:,} × {group.name}") for group in causes]
        return [self._markup.table(rows), counts]

    def _row(self, node: Node) -> list[str]:
        return [str(node.id), number(node.score), self._view.node(node).label]

    def doubts(self, doubts: Sequence[str]) -> list[_Block]:
        cautions = [] if self._taken else self._summary.cautions()
        known = [text for _, text in cautions]
        cautions[:0] = [("Doubt", doubt) for doubt in doubts if doubt not in known]
        items = [self._markup.item(text, label) for label, text in cautions]
        return [items or ["None was recorded."] * bool(self._change and self._is_result)]

    def cost(self) -> list[_Block]:
        spent = " · ".join(meter["text"] for meter in self._summary.cost())
        run = f"The run is `{one_line(self._run.folder.name)}`."
        return [[self._markup.line(" ".join([f"{spent}.", self._summary.cost_caveat(), run]))]]


def _size(lines: _Block) -> int:
    return sum(len(line.encode()) + 2 for line in lines)


def _allowance(blocks: list[_Block]) -> int:
    """Find the most bytes that one block may have, so that only the largest ones are cut."""
    sizes, left = sorted(map(_size, blocks)), _MAX_BYTES
    for place, size in enumerate(sizes):
        if size > (share := left // (len(sizes) - place)):
            return share
        left -= size
    return _MAX_BYTES


def _fitted(block: _Block, allowed: int) -> str:
    kept = []
    for line in block:
        if (allowed := allowed - _size([line])) < 0:
            break
        kept.append(line)
    lacking = len(block) - len(kept)
    more = ["", f"GitHub has no room for {plural(lacking, 'more line')}."] if lacking else []
    return "\n".join([*kept, *more])
