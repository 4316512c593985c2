"""Show a run's progress on standard error: live on a terminal, and as plain lines in a pipe."""

import contextlib
import contextvars
import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from branchwise.engine.journal.history import History
from branchwise.engine.node import Node
from branchwise.engine.run import Run
from branchwise.engine.text import printable
from branchwise.report.format import columns, number, parents, reference, spending
from branchwise.report.summary import Summary
from branchwise.runs.stored import Stored
from branchwise.runs.view import View

_DELAY_SECONDS = 2.0  # before a library search shows its progress
_REFRESH_SECONDS = 0.5  # between a notebook's updates


def say(line: str) -> None:
    """Print a line to standard error, with control characters escaped."""
    with contextlib.suppress(OSError):  # a closed pipe or a full log must not end a run
        print(printable(line), file=sys.stderr, flush=True)


def node_line(view: View, node: Node) -> str:
    origin = f" (from {parents(node)})" if node.parent and node.parent.id else ""
    return f"{node.id:>4}  {number(node.score):<10} {view.node(node).label}{origin}"


def _status(run: Run, noun: str) -> str:
    ledger, best = run.state.ledger, run.tree.best
    limits = run.plan.budget.limits()
    meters = spending(noun, ledger.nodes, ledger.settled, ledger.seconds, limits)
    score = number(best.score if best else None)
    return " · ".join([f"best {score}", *(meter["text"] for meter in meters)])


def _status_with_table(folder: Path, view: View, history: History) -> str:
    """Describe a run that consists of other runs, which only their journals can tell."""
    summary = Summary(Stored.read(folder, history), view)
    cost = " · ".join(meter["text"] for meter in summary.cost())
    return "\n".join([cost, *columns(list(summary.verdict.table))])


@contextlib.contextmanager
def _live(status: Callable[[], str]) -> Iterator[None]:
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    spinner = Spinner("dots")

    def frame() -> Spinner:
        spinner.update(text=Text(status()))
        return spinner

    console = Console(stderr=True)
    with Live(console=console, get_renderable=frame, transient=True, redirect_stdout=False):
        yield


def _mention_the_page(run: Run) -> None:
    if run.plan.folder:
        say(f"Watch it in a browser: branchwise show {reference(run.plan.folder)} --web")


@contextlib.contextmanager
def show_progress(view: View, run: Run) -> Iterator[None]:
    """Show a command's progress: a line for each node and, on a terminal, a live status."""
    terminal = sys.stderr.isatty()

    def print_nodes(nodes: list[Node]) -> None:
        for node in nodes:
            if node.id or node.score is not None:
                line = node_line(view, node)
                say(line if terminal else f"{line} | {_status(run, view.noun)}")

    run.watch(print_nodes)
    say(f"Run {run.plan.folder}")
    if terminal:
        _mention_the_page(run)
    status = partial(_status, run, view.noun)
    if run.plan.folder and not view.has_tree:
        status = partial(_status_with_table, run.plan.folder, view, History())
    with _live(status) if terminal else contextlib.nullcontext():
        yield


def _is_in_a_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


def _show_on_terminal(run: Run, noun: str, done: threading.Event) -> None:
    _mention_the_page(run)
    with _live(partial(_status, run, noun)):
        done.wait()
    if run.plan.folder:
        say(f"Report: branchwise show {reference(run.plan.folder)} --html report.html")


def _show_in_notebook(run: Run, noun: str, done: threading.Event) -> None:
    display = sys.modules["IPython"].display.display
    shown = display({"text/plain": _status(run, noun)}, raw=True, display_id=True)
    while not done.is_set():
        done.wait(_REFRESH_SECONDS)
        shown.update({"text/plain": _status(run, noun)}, raw=True)


@contextlib.contextmanager
def when_slow(run: Run, noun: str = "node") -> Iterator[None]:
    """Show a library search's progress in a terminal or a notebook, once it has run a while."""
    in_notebook = _is_in_a_notebook()
    if not (in_notebook or (sys.stderr and sys.stderr.isatty())):
        yield
        return
    done = threading.Event()

    def show() -> None:
        if not done.wait(_DELAY_SECONDS):
            (_show_in_notebook if in_notebook else _show_on_terminal)(run, noun, done)

    thread = threading.Thread(target=contextvars.copy_context().run, args=[show], daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
