"""Define the values that a `SearchStrategy` receives and returns."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

from branchwise.engine.budget import Budget
from branchwise.models.model import Model


@dataclass
class ContextData:
    problem: str
    additional_info: str = ""


@dataclass
class ProblemRunResult:
    score: float | None = None
    output: str = ""
    run_had_error: bool = False
    error_message: str = ""


@dataclass
class ExperimentResult:
    node_id: int
    solution: str
    score: float | None  # None if it had an error
    branch_name: str
    had_error: bool = False
    error_message: str = ""
    output: str = ""
    feedbacks: str = ""


class ProblemHandler(ABC):
    """The user's evaluator, which scores the code in a folder."""

    maximize_scoring: bool = True

    @abstractmethod
    def run(self, path: str) -> ProblemRunResult: ...

    @abstractmethod
    def get_problem_context(self) -> str: ...

    def stop_condition(self) -> bool:
        return False


@dataclass
class CodingAgentConfig:
    """The agent that edits. `agent_type` is builtin, aider, claude, codex, gemini or command."""

    agent_type: str
    model: str | None = None
    debug_model: str | None = None
    agent_specific: dict[str, Any] = field(default_factory=dict)


@dataclass
class SearchStrategyConfig:
    problem_handler: ProblemHandler
    llm: Model | None = None
    coding_agent_config: CodingAgentConfig | None = None
    params: dict[str, Any] = field(default_factory=dict)
    budget: Budget | None = None
    run_dir: str | os.PathLike[str] | None = None
