"""Parse the command line. Values stay text here, and `config/sources.py` validates them."""

import argparse
import sys

from branchwise.version import __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any, NoReturn

    from branchwise.config.options import Option

# Flags by their groups. One that ends in ... may be repeated, and one with no value is a switch.
Groups = dict[str, dict[str, str]]
_JSON = {"--json": "print one JSON object"}
_CONFIG = {"--config FILE": "YAML with these settings (default: branchwise.yaml, if it exists)"}
_WHICH = {"[RUN]": "a run's name or folder (default: the latest)"}
_SHOW = {
    "--task ID": "one task of a queue",
    "--markdown": "print the text of a pull request, or of a comment on what was tried",
    "--node ID": "one node in full, with its prompts and replies",
    "--html FILE": "write a report that works offline",
    "--web": "serve that report on this machine, live, until Ctrl-C",
    "--port N": "the port for --web (default: a free one)",
    "--follow": "keep watching until the run ends",
    "--all": "the whole tree, even if it does not fit the screen",
}
_STEER = {
    "--hint TEXT": "guidance for the steps from now on",
    "--try REF": "measure a commit of your own as an experiment of improve",
    "--reject TEXT": "turn the present result down, for this reason; a resume searches on",
    "--stop": "end the search, and confirm what it has",
    "--task ID": "advise only this task of a queue",
}
_APPLY = {
    "--task ID": "the result of this task of a queue",
    "--node ID": "this node's change (default: the winner's)",
    "--commit": "also commit it and the tests that it relies on, with your hooks and signing",
    "--branch NAME": "make that commit on a new branch, and leave the checkout alone",
    "--pr": "push such a branch, and open a draft pull request through gh",
    "--no-verify": "skip the pre-commit, commit-msg and pre-push hooks",
    "--force": "take a result that has a doubt against it",
}
_SKILL = {"--install DIR": "write DIR/branchwise/SKILL.md; DIR is .claude/skills or .agents/skills"}
_OBJECTIVE = {"--objective TEXT": "what the search was for, if the run does not say"}
_LEARN = {"run": _WHICH | _OBJECTIVE | _JSON}
_TASK = {"[TASK]": "text, a file, a GitHub issue's address, or - for standard input"}
_REPO = {"[REPO]": "a git repository, or a folder in one (default: here)"}
_TASKS = {
    "[TASKS]": "JSONL or JSON: HumanEval's, MBPP's, or task_id, prompt, visible_tests, hidden_tests"
}
# Each command's description, and its arguments besides the options in `config/spec.py`.
COMMANDS: dict[str, tuple[str, Groups]] = {
    "solve": ("find a program, or with --check a patch, that passes your tests", {"task": _TASK}),
    "improve": ("find a branch that measurably improves a metric", {"task": _REPO}),
    "resume": ("continue a run; budget flags raise its budget", {"run": _WHICH | _JSON}),
    "steer": ("advise a run, live or at its next resume", {"run": _WHICH | _STEER}),
    "apply": (
        "put a run's best change into your checkout, a branch or a pull request",
        {"run": _WHICH | _APPLY},
    ),
    "runs": ("list the runs in this folder", {"output": _JSON}),
    "show": ("show a run's verdict, cost and tree", {"run": _WHICH | _SHOW | _JSON}),
    "clean": ("delete a run's worktrees and losing branches", {"run": _WHICH}),
    "tune": ("suggest changes to the evaluator's rubric", _LEARN),
    "distill": ("turn the winning path into a reusable prompt", _LEARN),
    "bench": ("compare models, agents and strategies; budgets are per task", {"task": _TASKS}),
    "skill": ("print instructions with which a coding agent uses improve", {"output": _SKILL}),
    "doctor": ("check the model, the sandbox, git and agents", {}),
}
# The flags that --help shows, for the commands that keep the rest for --help-all.
_BASIC = "--model --budget-usd --budget-nodes --budget-time --json"
_COMMON = {
    "solve": f"--tests --cases --start --check --tasks --out --agent --base-url {_BASIC}",
    "improve": f"--goal --metric --maximize --minimize --check --edit --dry-run --agent {_BASIC}",
    "bench": f"--history --check --agent --strategy --base-url --budget-tokens --workers {_BASIC}",
    "resume": f"--hint --base-url --budget-tokens --budget-calls --workers --dask {_BASIC}",
}
_TITLES = {
    "ModelConfig": "model",
    "AgentConfig": "agent",
    "BudgetOptions": "budget",
    "SearchConfig": "run",
    "EnvConfig": "environment",
}


def groups_of(command: str) -> Groups:
    """Collect all of a command's arguments, under their headings."""
    own = COMMANDS[command][1]
    if command not in (*_COMMON, "tune", "distill", "doctor"):
        return own
    from branchwise.config import options

    if command == "resume":
        return _with_options(own, options.resumable().values())
    if command in _COMMON:
        groups = _with_options(own, options.of_command(command).values())
        groups["run"] |= _CONFIG | _JSON
        return groups
    chosen = dict(options.of_command("doctor" if command == "doctor" else "model"))
    if command != "doctor":
        one = "the model to ask, named as for solve"
        chosen["model"] = chosen["model"]._replace(metavar="NAME", help=one)
    flagged = (each for key, each in chosen.items() if not key.startswith(("prompts", "agent")))
    groups = _with_options(own, flagged)
    groups["model"] |= _CONFIG
    return groups


def _with_options(own: Groups, options: "Iterable[Option]") -> Groups:
    groups = {title: dict(flags) for title, flags in own.items()}
    for option in options:
        if option.help:
            usage = f"--{option.key.replace('_', '-')} {option.metavar}".rstrip()
            groups.setdefault(_TITLES.get(option.part.__name__, "task"), {})[usage] = option.help
    return groups


class _Single(argparse.Action):
    """Store a flag's one value, and warn if it is given twice."""

    def __call__(self, parser: object, given: object, value: object, flag: object = None) -> None:
        if getattr(given, self.dest) is not None:
            print(f"branchwise: {flag} is given twice, and the last one counts.", file=sys.stderr)
        setattr(given, self.dest, value)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> "NoReturn":
        self.exit(2, f"branchwise: {message}\nSee `{self.prog} --help`.\n")


def _nearest(word: str, known: list[str]) -> str:
    import difflib

    near = difflib.get_close_matches(word.partition("=")[0], known, n=1)
    return f" Did you mean {near[0]}?" if near else ""


def _add(parser: argparse.ArgumentParser, command: str, shows_all: bool) -> None:
    common = _COMMON.get(command, "").split()
    if common:
        parser.add_argument("--help-all", action="help", help="show every flag and exit")
        if not shows_all:
            parser.epilog = f"These are the common flags. For the rest: {parser.prog} --help-all"
    for title, flags in groups_of(command).items():
        group = parser.add_argument_group(title)
        for usage, meaning in flags.items():
            name, _, value = usage.partition(" ")
            meaning = meaning.replace("%", "%%")
            if common and not shows_all and name.startswith("--") and name not in common:
                meaning = argparse.SUPPRESS
            if not name.startswith("--"):
                nargs = "?" if name.startswith("[") else None
                group.add_argument("subject", metavar=name.strip("[]"), nargs=nargs, help=meaning)
            elif value:
                action: Any = "append" if value.endswith("...") else _Single
                group.add_argument(name, metavar=value.rstrip("."), action=action, help=meaning)
            else:
                group.add_argument(name, action="store_true", default=None, help=meaning)


def parse(arguments: list[str]) -> "dict[str, Any]":
    """Return the command, and only the flags that were given."""
    parser = _Parser(
        prog="branchwise", description="Durable, budgeted tree search for language-model work."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    parsers = {}
    for name, (meaning, _) in COMMANDS.items():
        parsers[name] = commands.add_parser(
            name, help=meaning, description=meaning, allow_abbrev=False
        )
        if name in arguments[:1]:
            _add(parsers[name], name, shows_all="--help-all" in arguments)
    if not arguments:
        parser.print_help(sys.stderr)
        parser.exit(2)
    if arguments[0] not in COMMANDS and not arguments[0].startswith("-"):
        parser.error(f"Unknown command {arguments[0]!r}.{_nearest(arguments[0], list(COMMANDS))}")
    given, extra = parser.parse_known_args(arguments)
    if extra and given.command and extra[0].startswith("-"):
        groups = groups_of(given.command)
        known = [usage.split()[0] for flags in groups.values() for usage in flags]
        parsers[given.command].error(f"Unknown flag {extra[0]!r}.{_nearest(extra[0], known)}")
    if extra or not given.command:
        parser.error(f"Did not expect {' '.join(extra)!r}. Put text that has spaces in quotes.")
    return {name: value for name, value in vars(given).items() if value is not None}
