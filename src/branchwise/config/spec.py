"""Define `RunSpec`, the frozen description of a run, and the parts that it is made of.

Each field that is declared with `option` is also a flag, a BRANCHWISE_* variable and a YAML key.
`--help` imports this file, so the fields' types, which need pydantic, are looked up only when a
value is validated.
"""

# ruff: noqa: RUF009  (`option` returns a `dataclasses.field`)
from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

if TYPE_CHECKING:
    from branchwise.config import kinds
    from branchwise.engine.budget import Budget

T = TypeVar("T", covariant=True)
_AGENTS = "builtin (the default), aider, claude, codex or gemini"
_AGENT_COMMAND = "your own agent; $BRANCHWISE_PROMPT_FILE holds its instructions"
_IGNORE_TEST = "tests whose ids match need not pass"


def option(
    metavar: str = "",
    help: str | Mapping[str, str] = "",
    default: object = None,
    *,
    key: str | None = None,
    resume: Literal["fixed", "kept", "flag"] = "kept",
) -> Any:
    """Declare a dataclass field that users can set.

    Args:
        metavar: What `--help` shows after the flag. A switch has none, and NAME... may repeat.
        help: The flag's description; without one there is no flag. A mapping from commands to
            descriptions limits the option to those commands.
        key: The name that users write, if it is not the field's.
        resume: A "fixed" option is part of the run's identity, so a resume refuses to change it.
            `branchwise resume` has a flag for a "flag" option, and reuses a "kept" one.
    """
    metadata = {"metavar": metavar, "help": help, "key": key, "resume": resume}
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class ModelConfig:
    """Which models to call, and how to reach them."""

    names: kinds.Names = option(
        "NAME...",
        "local (the default), local/HUB_NAME, a .gguf file, provider/name, or any name with "
        "--base-url; repeat it to use several",
        (),
        key="model",
        resume="fixed",
    )
    base_url: str | None = option("URL", "an OpenAI-compatible server", resume="flag")
    api_key_env: str | None = option(
        "NAME", "the variable that holds the server's key", resume="flag"
    )
    price: kinds.Price | None = option(
        "IN,OUT", "dollars per million tokens, for a model of unknown price", resume="flag"
    )
    reasoning_effort: kinds.Effort | None = option(
        "LEVEL",
        "none, minimal, low, medium, high, xhigh or max; sent with every call",
        resume="flag",
    )
    context: kinds.Count | None = option(
        "N", "the model's context in tokens, if its server does not say", resume="flag"
    )
    max_reply: kinds.Count | None = option(
        "N", "the token limit of a reply, reasoning included", resume="flag"
    )
    call_timeout: kinds.Duration = option(
        "TIME", "how long a call may be silent (10m)", 600, resume="flag"
    )
    retry_time: kinds.Duration = option(
        "TIME", "how long to keep retrying a failing server or cluster (60s)", 60, resume="flag"
    )
    prompts: kinds.AbsolutePath | None = option(
        "DIR", "templates that replace the built-in prompts of the same names"
    )
    shadow_eval: kinds.ShadowEval | None = option()
    needs_price: bool = False  # True under a budget of dollars, which an unknown price would break

    @property
    def judge_model(self) -> str | None:
        return self.shadow_eval.judge_model if self.shadow_eval else None


@dataclass(frozen=True)
class BudgetOptions:
    """The options that fill the engine's `Budget`, whose module is too slow for `--help`."""

    nodes: kinds.Whole | None = option(
        "N",
        "the limit on attempts or experiments (with no budget: 16, or 20 for improve)",
        key="budget_nodes",
        resume="flag",
    )
    calls: kinds.Whole | None = option(
        "N", "the limit on model calls", key="budget_calls", resume="flag"
    )
    tokens: kinds.Whole | None = option(
        "N", "the limit on tokens, read and written", key="budget_tokens", resume="flag"
    )
    usd: kinds.Dollars | None = option("N", "the limit on dollars", key="budget_usd", resume="flag")
    seconds: kinds.Duration | None = option(
        "8h", "the limit on time", key="budget_time", resume="flag"
    )


def _for_jobs(help: str) -> dict[str, str]:
    return dict.fromkeys(["solve", "bench", "improve"], help)


@dataclass(frozen=True)
class EnvConfig:
    """Where commands and programs run, and what they may touch."""

    timeout: kinds.Duration | None = option(
        "TIME",
        {
            "solve": "the time limit of a program's tests or one case (10s), or of --check (10m)",
            "bench": "the time limit of a program's tests (10s), or of --check (10m)",
            "improve": "the time limit of one run of a command (10m)",
            "doctor": "",
        },
    )
    python: str | None = option(
        "PATH",
        dict.fromkeys(
            ["solve", "bench", "doctor"], "the interpreter, with its packages, that runs programs"
        ),
    )
    setup: str | None = option(
        "COMMAND",
        _for_jobs("prepares each new worktree, and installs changed dependencies"),
        resume="fixed",
    )
    links: kinds.Names = option(
        "PATH...",
        _for_jobs("an untracked file or folder to share, beyond those that are found"),
        (),
        key="link",
        resume="fixed",
    )
    dask: str | None = option(
        "ADDRESS",
        _for_jobs("run commands and tests on a Dask cluster; `local` starts one"),
        resume="flag",
    )
    sandbox: kinds.SandboxName = option(
        "NAME",
        "auto (the first that works here), bubblewrap, landlock or srt",
        "auto",
        resume="flag",
    )
    allow_network: bool = option(
        "", _for_jobs("commands may use the network; their own loopback needs no flag"), False,
        resume="flag",
    )  # fmt: skip
    allow_read: kinds.AllowedPaths = option(
        "PATH...", _for_jobs("commands and agents may read this"), (), resume="flag"
    )
    allow_write: kinds.AllowedPaths = option(
        "PATH...", _for_jobs("commands and agents may write to this"), (), resume="flag"
    )
    variables: kinds.Variables = option(
        "NAME...",
        _for_jobs("pass on a variable that would be withheld, or set one with NAME=VALUE"),
        (),
        key="env",
        resume="flag",
    )
    memory: kinds.Size | None = option(
        "8GiB", _for_jobs("the most that one command may take, with its children"), resume="flag"
    )
    unconfined: bool = option("", "run the model's code with your own rights", False)
    confine: bool = option("", "override an `unconfined` from a file or a variable", False)

    @property
    def wanted_sandbox(self) -> str:
        """Name the sandbox to use: a value of --sandbox, or "none"."""
        return "none" if self.unconfined and not self.confine else self.sandbox


def _agent_timeout_option() -> Any:
    text = "the time limit of one run of an external agent (30m)"
    return option("TIME", text, 1800, key="agent_timeout")


@dataclass(frozen=True)
class AgentConfig:
    """Which coding agent edits a repository."""

    name: str | None = option("NAME", _AGENTS, key="agent", resume="fixed")
    command: str | None = option("COMMAND", _AGENT_COMMAND, key="agent_command", resume="fixed")
    model: str | None = option(
        "NAME", "the model that the agent uses", key="agent_model", resume="fixed"
    )
    timeout: kinds.Duration = _agent_timeout_option()


@dataclass(frozen=True)
class SearchConfig:
    """How the search proceeds, and where it is stored."""

    strategy: kinds.Names = option(
        "NAME",
        {
            "solve": "adaptive (the default), lats or sample",
            "improve": "conversations (the default for agents with tools), adaptive (otherwise), "
            "llm_tree_search, linear_search, or your own",
        },
        (),
    )
    search_strategy: kinds.SearchStrategy | None = option()
    workers: kinds.Workers | None = option(
        "N", "evaluations, and model calls, at once (4; 1 in a repository)", resume="flag"
    )
    hint: kinds.Hint | None = option("TEXT", "guidance for the steps from now on", resume="flag")
    seed: kinds.Integer = option("N", "seeds the search and the model's sampling (0)", 0)
    run_dir: kinds.AbsolutePath | None = option(
        "DIR", "where to keep the run; the same command with the same folder resumes"
    )


def _out_option() -> Any:
    return option("FILE", "also write the result here, on success only")


def _junit_option() -> Any:
    return option("FILE", "the check's JUnit XML, if its runner is not a known one", resume="fixed")


def _candidates_option(default: int | None = 1) -> Any:
    text = "go on until N attempts pass, then compare them and return the best"
    return option("N", text, default, resume="fixed")


@dataclass(frozen=True)
class ProgramTask:
    """`solve`: find a single program that passes tests."""

    tests: kinds.Paths = option(
        "PATH...", "asserts, or pytest or unittest tests: a file, a folder or FILE::TEST", ()
    )
    cases: kinds.AbsolutePath | None = option(
        "DIR", "NAME.in and NAME.out pairs, for a program that reads standard input"
    )
    start: kinds.AbsolutePath | None = option("FILE", "existing code to repair")
    module: str | None = option(
        "NAME", "the module of this folder's project to repair, or to write"
    )
    no_examples: bool = option("", ">>> lines in the task are not tests", False)
    tolerance: kinds.Margin | None = option(
        "X", "numbers in --cases may differ by this much, absolutely or relatively"
    )
    candidates: kinds.Count = _candidates_option()
    out: kinds.AbsolutePath | None = _out_option()


@dataclass(frozen=True)
class Comparing:
    """What every `bench` is told."""

    strategies: kinds.Names = option(
        "NAME...",
        "to compare with one draft (default: sample, adaptive and, for TASKS, lats)",
        (),
        key="strategy",
    )
    every: kinds.Count = option("N", "take every Nth task", 1)
    cache: kinds.AbsolutePath | None = option(
        "DIR", "share replies between strategies and runs; each is still charged"
    )


@dataclass(frozen=True)
class BenchTask(Comparing):
    """`bench`: compare the strategies of `solve` on a file of tasks."""

    candidates: kinds.Count = _candidates_option()


@dataclass(frozen=True)
class RepositoryTask:
    """The files that a task on a git repository may change."""

    edit: kinds.Names = option(
        "GLOB...", "the files that may change (default: all but the protected)", (), resume="fixed"
    )
    protect: kinds.Names = option("GLOB...", "files that must not change", (), resume="fixed")


@dataclass(frozen=True)
class PatchTask(RepositoryTask):
    """`solve --check`: patch a repository until a command passes."""

    check: str | None = option(
        "COMMAND", "patch the repository in this folder until this exits 0", resume="fixed"
    )
    tasks: kinds.AbsolutePath | None = option(
        "PATH", "many tasks under one budget: a folder of text files, or SWE-bench's JSON"
    )
    junit: str | None = _junit_option()
    reproduce: bool = option(
        "", "no test shows the bug, so each attempt writes one (implied if the check passes)",
        False, resume="fixed",
    )  # fmt: skip
    ignore_test: kinds.Names = option("GLOB...", _IGNORE_TEST, (), resume="flag")
    candidates: kinds.Count | None = _candidates_option(None)
    holdout: str | None = option(
        "COMMAND", "must also exit 0 on a would-be winner; no model sees it", resume="fixed"
    )
    out: kinds.AbsolutePath | None = _out_option()


@dataclass(frozen=True)
class HistoryTask(Comparing, RepositoryTask):
    """`bench --history`: compare agents, models and strategies on a repository's past fixes."""

    history: kinds.Count | None = option(
        "N", "replay this repository's last N fixes, in place of TASKS", resume="fixed"
    )
    check: str | None = option("COMMAND", "runs the repository's tests", resume="fixed")
    junit: str | None = _junit_option()
    ignore_test: kinds.Names = option("GLOB...", _IGNORE_TEST, (), resume="fixed")
    candidates: kinds.Count | None = _candidates_option(None)
    agents: kinds.Names = option(
        "NAME...", f"{_AGENTS}; each gets its own rows", (), key="agent", resume="fixed"
    )
    agent_commands: kinds.Names = option(
        "COMMAND...", _AGENT_COMMAND, (), key="agent_command", resume="fixed"
    )
    agent_models: kinds.Names = option(
        "NAME...", "a model for the outside agents", (), key="agent_model", resume="fixed"
    )
    agent_timeout: kinds.Duration = _agent_timeout_option()


@dataclass(frozen=True)
class ImproveTask(RepositoryTask):
    """`improve`: find a change to a repository that improves a metric."""

    goal: str | None = option("TEXT", "what to improve: text, a file, or -")
    metric: str | None = option(
        "COMMAND", "prints the score; without it, an agent writes a benchmark", resume="fixed"
    )
    maximize: bool = option("", "higher is better", False)
    minimize: bool = option("", "lower is better", False)
    metric_name: str | None = option(
        "NAME",
        "read the score from the last `NAME: value`, `NAME=value` or JSON field",
        resume="fixed",
    )
    metric_regex: str | None = option(
        "RE", "read the score from this pattern's first group", resume="fixed"
    )
    repeats: kinds.Count | None = option("N", "measurements of each side in the final comparison")
    check: str | None = option("COMMAND", "must exit 0 for an experiment to count", resume="fixed")
    holdout: str | None = option(
        "COMMAND", "a second metric, run only on the baseline and the winner", resume="fixed"
    )
    final_check: str | None = option(
        "COMMAND", "a slow check that only a would-be winner must pass", resume="fixed"
    )
    same: str | None = option(
        "COMMAND", "its output on a winner must equal its output on the baseline", resume="fixed"
    )
    stop_early: bool = option(
        "", "end a measurement whose running values are clearly behind earlier ones", False
    )
    build: str | None = option(
        "COMMAND", "runs after each edit, untimed; experiments then reuse worktrees", resume="fixed"
    )
    profile: str | None = option("COMMAND", "its output on the parent is shown to the agent")
    from_: str | None = option(
        "REF",
        "the baseline, in place of HEAD; a run's name means its winner",
        key="from",
        resume="fixed",
    )
    require: kinds.Names = option(
        "BOUND...",
        "a constraint, such as 'size<=100', or 'memory<=110%' of the baseline's",
        (),
        resume="fixed",
    )
    max_regression: str | None = option(
        "5%", "no case, and no holdout, may be worse than the baseline by more", resume="fixed"
    )
    min_gain: str | None = option(
        "2%", "ignore a smaller gain; a bare number is in the metric's unit", resume="fixed"
    )
    keep: kinds.Names = option(
        "GLOB...",
        "files of the winner's metric to copy to kept/ in the run's folder",
        (),
        resume="fixed",
    )
    dry_run: bool = option("", "measure the baseline and its noise, and call no model", False)
    target: kinds.Number | None = option("SCORE", "stop at this score")
    patience: kinds.Count | None = option("N", "stop after N experiments without a new best")
    plugin: kinds.AbsolutePath | None = option("FILE", "Python that registers a strategy")


@dataclass(frozen=True)
class RunSpec(Generic[T]):
    """All the settings of one run. A job passes on only the parts that each callee needs."""

    command: str  # solve, improve or bench
    task: T
    model: ModelConfig
    budget: Budget
    env: EnvConfig = EnvConfig()
    agent: AgentConfig = AgentConfig()
    search: SearchConfig = SearchConfig()
