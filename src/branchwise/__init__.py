"""Run durable, budgeted tree searches for language-model work."""

import importlib

from branchwise.version import __version__ as __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from branchwise.engine.budget import Budget, Usage
    from branchwise.engine.errors import InputError, Outage
    from branchwise.engine.node import Node
    from branchwise.engine.objective import Evaluation
    from branchwise.engine.steps import Choice, Policy
    from branchwise.engine.tree import Tree
    from branchwise.library.ask_tell import Search
    from branchwise.library.recorded import recorded
    from branchwise.library.result import Result, load
    from branchwise.library.search import asearch, search
    from branchwise.models.metered.clients import async_http_client, http_client
    from branchwise.models.model import Model
    from branchwise.policies.adaptive import Adaptive
    from branchwise.policies.astar import AStar
    from branchwise.policies.mcts import MCTS
    from branchwise.policies.pareto import Pareto

__all__ = [
    "MCTS", "AStar", "Adaptive", "Budget", "Choice", "Evaluation", "InputError", "Model", "Node",
    "Outage", "Pareto", "Policy", "Result", "Search", "Tree", "Usage", "asearch",
    "async_http_client", "http_client", "load", "recorded", "search",
]  # fmt: skip

# Loaded on first use: the command's --help and each helper process import this package too.
_MODULES = {
    "library.search": ("asearch", "search"),
    "engine.budget": ("Budget", "Usage"),
    "engine.errors": ("InputError", "Outage"),
    "engine.steps": ("Choice", "Policy"),
    "engine.node": ("Node",),
    "engine.tree": ("Tree",),
    "engine.objective": ("Evaluation",),
    "models.model": ("Model",),
    "models.metered.clients": ("async_http_client", "http_client"),
    "library.ask_tell": ("Search",),
    "library.recorded": ("recorded",),
    "library.result": ("Result", "load"),
    "policies.adaptive": ("Adaptive",),
    "policies.astar": ("AStar",),
    "policies.mcts": ("MCTS",),
    "policies.pareto": ("Pareto",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(f"branchwise.{module}"), name)
        raise AttributeError(f"module 'branchwise' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
