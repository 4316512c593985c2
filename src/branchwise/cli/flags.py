"""Every command's flags. Values stay text here; `config` checks them, wherever they come from."""

import argparse
import sys

from branchwise import __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

# A flag that ends in ... may be repeated, and one with no value is a switch.
_SERVER = {
    "--base-url URL": "an OpenAI-compatible server",
    "--api-key-env NAME": "the variable that holds the server's key",
    "--price IN,OUT": "dollars per million tokens, for a model that the price table lacks",
    "--call-timeout 10m": "the deadline of one model call",
    "--retry-time 60s": "how long to keep retrying a failing server or cluster",
}
_MODEL = {
    "--model NAME...": "local (the default), local/HUB_NAME, a .gguf file, provider/name, "
    "or any name with --base-url; repeat it to use several",
    **_SERVER,
    "--config FILE": "YAML with these settings (default: branchwise.yaml, if it exists)",
}
_BUDGET = {
    "--budget-usd N": "the most dollars",
    "--budget-tokens N": "the most tokens, read and written",
    "--budget-calls N": "the most model calls",
    "--budget-nodes N": "the most attempts or experiments (16 or 20 if no budget is given)",
    "--budget-time 8h": "the most time",
    "--workers N": "evaluations, and model calls, at once (4; 1 for improve)",
    "--dask ADDRESS": "evaluate on a Dask cluster; `local` starts one",
}
_JSON = {"--json": "print one JSON object"}
_RUN = {
    "--run-dir DIR": "where to keep the run; the same command with the same folder resumes",
    "--seed N": "seeds the search and the model's sampling (0)",
    "--prompts DIR": "templates that replace the built-in prompts of the same names",
    **_JSON,
}
_SANDBOX = {
    "--python PATH": "the interpreter, with its packages, that runs programs",
    "--unconfined": "run programs with your own rights, where confinement is not to be had",
}
_CHECKS = {
    "--timeout 10s": "the time for a program's tests, or for one case",
    "--candidates N": "go on until N programs pass, and return the one that most agree with",
    **_SANDBOX,
}
_SOLVE = {
    "TASK": "text, a file, or - for standard input; its >>> examples count as tests",
    "--tests FILE": "bare asserts, or a pytest or unittest file that imports `solution`",
    "--cases DIR": "NAME.in and NAME.out pairs, for a program that reads standard input",
    "--out FILE": "also write the program here, on success only",
    "--strategy NAME": "adaptive (the default), lats or sample",
    "--start FILE": "existing code to repair",
    "--module NAME": "the module of this folder's project that the program stands in for",
    **_CHECKS,
}
_IMPROVE = {
    "[REPO]": "a git repository, or a folder in one (default: here)",
    "--goal TEXT": "what to improve: text, a file, or -",
    "--metric COMMAND": "prints the score as its last line",
    "--maximize": "higher is better",
    "--minimize": "lower is better",
    "--metric-name NAME": "take the last `NAME: value`, `NAME=value` or JSON field instead",
    "--metric-regex RE": "take the first group instead: a number, with any unit of time",
    "--repeats N": "measurements a side in the final comparison",
    "--check COMMAND": "must exit 0 for an experiment to count",
    "--holdout COMMAND": "a second metric, run only on the baseline and the winner",
    "--setup COMMAND": "runs once in each new worktree",
    "--edit GLOB...": "the files that may change (default: all but the protected)",
    "--protect GLOB...": "files that must not change",
    "--link PATH...": "an untracked file or folder to share with the worktrees",
    "--timeout 10m": "the time for one metric, check or setup command",
    "--confine": "run the metric and the check with no network, writing only to the worktree",
    "--target SCORE": "stop at this score",
    "--patience N": "stop after this many experiments without a new best",
    "--agent NAME": "builtin (the default), aider, claude, codex or gemini",
    "--agent-command COMMAND": "your own agent; $BRANCHWISE_PROMPT_FILE holds its instructions",
    "--agent-model NAME": "the model that the agent uses",
    "--agent-timeout 30m": "the time for one run of an outside agent",
    "--strategy NAME": "llm_tree_search (the default), linear_search, adaptive, or your own",
    "--plugin FILE": "Python that registers a strategy",
}
_BENCH = {
    "TASKS": "JSONL: HumanEval's, MBPP's, or task_id, prompt, visible_tests and hidden_tests",
    "--strategy NAME...": "to compare with one draft and sample (default: lats and adaptive)",
    "--every N": "take every Nth task",
    "--cache DIR": "share replies between strategies and runs; each is still charged",
    **_CHECKS,
}
_WHICH = {"[RUN]": "a run's name or folder (default: the latest)"}
_SHOW = {
    "--node ID": "one node in full, with its prompts and replies",
    "--html FILE": "write a report that works offline",
    "--follow": "keep watching until the run ends",
    "--all": "the whole tree, even if it does not fit the screen",
}
_LEARN = {**_WHICH, "--objective TEXT": "what the search was for, if the run does not say", **_JSON}
_SEARCHING = {"model": _MODEL, "budget and workers": _BUDGET, "run": _RUN}
_COMMANDS: dict[str, tuple[str, dict[str, dict[str, str]]]] = {
    "solve": ("find a Python program that passes your tests", {"task": _SOLVE, **_SEARCHING}),
    "improve": (
        "find a branch that measurably improves a metric",
        {"project": _IMPROVE, **_SEARCHING},
    ),
    "resume": (
        "go on with a run; budget flags raise its budget",
        {"run": _WHICH | _JSON, "budget and workers": _BUDGET, "model": _SERVER},
    ),
    "runs": ("list the runs in this folder", {"output": _JSON}),
    "show": ("show a run's verdict, cost and tree", {"run": _WHICH | _SHOW | _JSON}),
    "clean": ("delete a run's worktrees and losing branches", {"run": _WHICH}),
    "tune": ("suggest changes to the evaluator's rubric", {"run": _LEARN, "model": _MODEL}),
    "distill": (
        "turn the winning path into a reusable prompt",
        {"run": _LEARN, "model": _MODEL},
    ),
    "bench": (
        "compare strategies on hidden tests; budgets are for each task",
        {"tasks": _BENCH, **_SEARCHING},
    ),
    "doctor": (
        "check the model, the sandbox, git and agents",
        {"model": _MODEL, "sandbox": _SANDBOX},
    ),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> "NoReturn":
        self.exit(2, f"branchwise: {message}\nSee `{self.prog} --help`.\n")


def _nearest(word: str, known: list[str]) -> str:
    import difflib

    near = difflib.get_close_matches(word.partition("=")[0], known, n=1)
    return f" Did you mean {near[0]}?" if near else ""


def _add(parser: argparse.ArgumentParser, groups: dict[str, dict[str, str]]) -> None:
    for title, flags in groups.items():
        group = parser.add_argument_group(title)
        for usage, meaning in flags.items():
            name, _, value = usage.partition(" ")
            if not name.startswith("--"):
                nargs = "?" if name.startswith("[") else None
                group.add_argument("subject", metavar=name.strip("[]"), nargs=nargs, help=meaning)
            elif value:
                action = "append" if value.endswith("...") else "store"
                group.add_argument(name, metavar=value.rstrip("."), action=action, help=meaning)
            else:
                group.add_argument(name, action="store_true", default=None, help=meaning)


def parse(arguments: list[str]) -> "dict[str, Any]":
    """The command, and only the flags that were given."""
    parser = _Parser(
        prog="branchwise", description="Durable, budgeted tree search for language-model work."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    parsers = {}
    for name, (meaning, groups) in _COMMANDS.items():
        parsers[name] = commands.add_parser(
            name, help=meaning, description=meaning, allow_abbrev=False
        )
        if name in arguments[:1]:
            _add(parsers[name], groups)
    if not arguments:
        parser.print_help(sys.stderr)
        parser.exit(2)
    if arguments[0] not in _COMMANDS and not arguments[0].startswith("-"):
        parser.error(f"Unknown command {arguments[0]!r}.{_nearest(arguments[0], list(_COMMANDS))}")
    given, extra = parser.parse_known_args(arguments)
    if extra and given.command and extra[0].startswith("-"):
        known = [
            usage.split()[0] for flags in _COMMANDS[given.command][1].values() for usage in flags
        ]
        parsers[given.command].error(f"Unknown flag {extra[0]!r}.{_nearest(extra[0], known)}")
    if extra or not given.command:
        parser.error(f"Did not expect {' '.join(extra)!r}. Put text that has spaces in quotes.")
    return {name: value for name, value in vars(given).items() if value is not None}
