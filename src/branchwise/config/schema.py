"""Each job's options. `--help` reads this file, so its types are looked up only to check values."""

from __future__ import annotations

from branchwise.config.option import Settings, option

TYPE_CHECKING = False
if TYPE_CHECKING:
    from branchwise.config import kinds

MODEL, BUDGET, RUN, SANDBOX = "model", "budget and workers", "run", "sandbox"
REPO = "repository"


class ModelSettings(Settings):
    model: kinds.Names = option(
        "NAME...",
        "local (the default), local/HUB_NAME, a .gguf file, provider/name, or any name with "
        "--base-url; repeat it to use several",
        [], "fixed", MODEL,
    )  # fmt: skip
    base_url: str | None = option("URL", "an OpenAI-compatible server", None, "flag", MODEL)
    api_key_env: str | None = option(
        "NAME", "the variable that holds the server's key", None, "flag", MODEL
    )
    price: kinds.Price | None = option(
        "IN,OUT", "dollars per million tokens, for a model of unknown price", None, "flag", MODEL
    )
    reasoning_effort: kinds.Effort | None = option(
        "LEVEL", "none, minimal, low, medium, high, xhigh or max; sent with every call",
        None, "flag", MODEL,
    )  # fmt: skip
    context: kinds.Count | None = option(
        "N", "the model's context in tokens, if its server does not say", None, "flag", MODEL
    )
    max_reply: kinds.Count | None = option(
        "N", "the most tokens of a reply, reasoning included", None, "flag", MODEL
    )
    call_timeout: kinds.Duration = option("10m", "the deadline of one call", 600, "flag", MODEL)
    retry_time: kinds.Duration = option(
        "60s", "how long to keep retrying a failing server or cluster", 60, "flag", MODEL
    )
    prompts: kinds.AbsolutePath | None = option(
        "DIR", "templates that replace the built-in prompts of the same names", group=RUN
    )
    shadow_eval: kinds.ShadowEval | None = option()

    @property
    def judge_model(self) -> str | None:
        return self.shadow_eval.judge_model if self.shadow_eval else None

    @property
    def needs_price(self) -> bool:
        return False


class SearchSettings(ModelSettings):
    budget_usd: kinds.Dollars | None = option("N", "the most dollars", None, "flag", BUDGET)
    budget_tokens: kinds.Whole | None = option(
        "N", "the most tokens, read and written", None, "flag", BUDGET
    )
    budget_calls: kinds.Whole | None = option("N", "the most model calls", None, "flag", BUDGET)
    budget_nodes: kinds.Whole | None = option(
        "N", "the most attempts or experiments (16 or 20 with no budget)", None, "flag", BUDGET
    )
    budget_time: kinds.Duration | None = option("8h", "the most time", None, "flag", BUDGET)
    workers: kinds.Workers | None = option(
        "N", "evaluations, and model calls, at once (4; 1 for improve)", None, "flag", BUDGET
    )
    dask: str | None = option(
        "ADDRESS", "evaluate on a Dask cluster; `local` starts one", None, "flag", BUDGET
    )
    hint: kinds.Hint | None = option(
        "TEXT", "guidance for the steps from now on", None, "flag", RUN
    )
    run_dir: kinds.AbsolutePath | None = option(
        "DIR", "where to keep the run; the same command with the same folder resumes", group=RUN
    )
    seed: kinds.Integer = option("N", "seeds the search and the model's sampling (0)", 0, group=RUN)
    strategy: kinds.Names = option(default=[])
    search_strategy: kinds.SearchStrategy | None = option()

    @property
    def needs_price(self) -> bool:
        return self.budget_usd is not None


class SandboxSettings(ModelSettings):
    python: str | None = option(
        "PATH", "the interpreter, with its packages, that runs programs", group=SANDBOX
    )
    unconfined: bool = option("", "run the model's code with your own rights", False, group=SANDBOX)
    timeout: kinds.Duration | None = option(
        "10s", "the time for a program's tests or one case; 10m for --check"
    )


class DoctorSettings(SandboxSettings):
    agent: str | None = option()


class ProgramSettings(SearchSettings, SandboxSettings):
    """What a search for a program needs, in `solve` and in `bench`."""

    job = "solve"

    candidates: kinds.Count = option(
        "N", "go on until N programs pass, and return the one that most agree with", 1, "fixed"
    )


class RepositorySettings(SearchSettings):
    """What work on a repository needs, in `solve --check` and in `improve`."""

    edit: kinds.Names = option(
        "GLOB...", "the files that may change (default: all but the protected)", [], "fixed", REPO
    )
    protect: kinds.Names = option("GLOB...", "files that must not change", [], "fixed", REPO)
    link: kinds.Names = option(
        "PATH...", "an untracked file or folder to share with the worktrees", [], "fixed", REPO
    )
    agent: str | None = option(
        "NAME", "builtin (the default), aider, claude, codex or gemini", None, "fixed", REPO
    )
    agent_command: str | None = option(
        "COMMAND",
        "your own agent; $BRANCHWISE_PROMPT_FILE holds its instructions",
        None,
        "fixed",
        REPO,
    )
    agent_model: str | None = option("NAME", "the model that the agent uses", None, "fixed", REPO)
    agent_timeout: kinds.Duration = option(
        "30m", "the time for one run of an outside agent", 1800, group=REPO
    )
    # Each job has its own words for these.
    timeout: kinds.Duration | None
    unconfined: bool

    @property
    def confines_commands(self) -> bool:
        return not self.unconfined

    @property
    def confines_agent(self) -> bool:
        return self.confines_commands or not self.unconfined


class SolveSettings(ProgramSettings, RepositorySettings):
    check: str | None = option(
        "COMMAND", "patch the repository in this folder until this exits 0", None, "fixed", REPO
    )
    junit: str | None = option(
        "FILE", "the JUnit XML that the check writes; pytest needs none", None, "fixed", REPO
    )
    setup: str | None = option(
        "COMMAND",
        "runs unconfined in each new worktree, on the starting files",
        None,
        "fixed",
        REPO,
    )
    tests: kinds.Paths = option(
        "PATH...", "asserts, or pytest or unittest tests: a file, a folder or FILE::TEST", []
    )
    cases: kinds.AbsolutePath | None = option(
        "DIR", "NAME.in and NAME.out pairs, for a program that reads standard input"
    )
    no_examples: bool = option("", ">>> lines in the task are not tests", False)
    tolerance: kinds.Margin | None = option(
        "X", "numbers in --cases may differ by this much, absolutely or relatively"
    )
    out: kinds.AbsolutePath | None = option("FILE", "also write the result here, on success only")
    strategy: kinds.Names = option("NAME", "adaptive (the default), lats or sample", [])
    start: kinds.AbsolutePath | None = option("FILE", "existing code to repair")
    module: str | None = option(
        "NAME", "the module of this folder's project to repair, or to write"
    )


# Each kind of `solve` has options of its own. The first of a program's say what is to pass.
PROGRAM_TESTS = ("tests", "cases", "start", "module")
FOR_A_PROGRAM = (*PROGRAM_TESTS, "no_examples", "tolerance", "python", "candidates")
FOR_A_PATCH = (
    "check", "junit", "setup", "edit", "protect", "link",
    "agent", "agent_command", "agent_model", "agent_timeout",
)  # fmt: skip


class BenchSettings(ProgramSettings):
    strategy: kinds.Names = option(
        "NAME...", "to compare with one draft and sample (default: lats and adaptive)", []
    )
    every: kinds.Count = option("N", "take every Nth task", 1)
    cache: kinds.AbsolutePath | None = option(
        "DIR", "share replies between strategies and runs; each is still charged"
    )


class ImproveSettings(RepositorySettings):
    job = "improve"

    goal: str | None = option("TEXT", "what to improve: text, a file, or -")
    metric: str | None = option("COMMAND", "prints the score as its last line", resume="fixed")
    maximize: bool = option("", "higher is better", False)
    minimize: bool = option("", "lower is better", False)
    metric_name: str | None = option(
        "NAME", "take the last `NAME: value`, `NAME=value` or JSON field instead", resume="fixed"
    )
    metric_regex: str | None = option(
        "RE",
        "take the first group instead: a number, a time or a size",
        resume="fixed",
    )
    repeats: kinds.Count | None = option("N", "measurements a side in the final comparison")
    check: str | None = option("COMMAND", "must exit 0 for an experiment to count", resume="fixed")
    holdout: str | None = option(
        "COMMAND", "a second metric, run only on the baseline and the winner", resume="fixed"
    )
    final_check: str | None = option(
        "COMMAND", "a slow check that only a would-be winner must pass", resume="fixed"
    )
    setup: str | None = option(
        "COMMAND", "runs once in each new worktree, before the edit", resume="fixed"
    )
    build: str | None = option(
        "COMMAND", "runs after each edit, untimed; experiments then reuse worktrees", resume="fixed"
    )
    profile: str | None = option("COMMAND", "its output on the parent is shown to the agent")
    from_: str | None = option(
        "REF", "the baseline, in place of HEAD; a run's name means its winner", resume="fixed"
    )
    require: kinds.Names = option(
        "BOUND...", "such as 'size<=100', or 'memory<=110%' of the baseline's", [], "fixed"
    )
    max_regression: str | None = option(
        "5%", "no case, and no holdout, may be worse than the baseline by more", resume="fixed"
    )
    min_gain: str | None = option(
        "2%", "a smaller gain is no gain; a bare number is in the metric's unit", resume="fixed"
    )
    keep: kinds.Names = option(
        "GLOB...", "files of the winner's metric to copy to kept/ in the run's folder", [], "fixed"
    )
    dry_run: bool = option("", "measure the baseline and its noise, and call no model", False)
    timeout: kinds.Duration | None = option("10m", "the time for one run of any of these commands")
    confine: bool = option(
        "", "run all commands but --setup with no network, writing only to the worktree",
        False, "fixed",
    )  # fmt: skip
    unconfined: bool = option("", "the built-in agent's commands run with your own rights", False)
    target: kinds.Number | None = option("SCORE", "stop at this score")
    patience: kinds.Count | None = option("N", "stop after N experiments without a new best")
    strategy: kinds.Names = option(
        "NAME", "adaptive (the default), llm_tree_search, linear_search, or your own", []
    )
    plugin: kinds.AbsolutePath | None = option("FILE", "Python that registers a strategy")

    @property
    def confines_commands(self) -> bool:
        return self.confine


class AllSettings(SolveSettings, BenchSettings, ImproveSettings):
    """One file serves every command."""
