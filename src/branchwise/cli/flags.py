"""Every command's flags. Values stay text here, and are checked with those from other sources."""

import argparse
import sys

from branchwise.config import schema
from branchwise.config.option import Settings, spelt
from branchwise.version import __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

# Flags by their groups. One that ends in ... may be repeated, and one with no value is a switch.
Groups = dict[str, dict[str, str]]
_JSON = {"--json": "print one JSON object"}
_CONFIG = {"--config FILE": "YAML with these settings (default: branchwise.yaml, if it exists)"}
_WHICH = {"[RUN]": "a run's name or folder (default: the latest)"}
_SHOW = {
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
    "--stop": "end the search, and confirm what it has",
}
_APPLY = {
    "--node ID": "this node's change (default: the winner's)",
    "--commit": "also make one commit of it, without your uncommitted work",
}
_SKILL = {"--install DIR": "write DIR/branchwise/SKILL.md; DIR is .claude/skills or .agents/skills"}


def _options(settings: type[Settings], resuming: bool = False) -> Groups:
    groups: Groups = {}
    for name, option in settings.options().items():
        if option.meaning and (option.resume == "flag" or not resuming):
            usage = f"--{spelt(name).replace('_', '-')} {option.value}".rstrip()
            groups.setdefault(option.group, {})[usage] = option.meaning
    return groups


def _searching(settings: type[Settings], title: str, subject: str, meaning: str) -> Groups:
    groups = _options(settings)
    groups[schema.RUN] |= _CONFIG | _JSON
    first = {title: {subject: meaning} | groups.pop("job"), schema.MODEL: groups[schema.MODEL]}
    return first | groups


_MODEL = {schema.MODEL: _options(schema.ModelSettings)[schema.MODEL] | _CONFIG}
_OBJECTIVE = {"--objective TEXT": "what the search was for, if the run does not say"}
_ONE_MODEL = {"--model NAME": "the model to ask, named as for solve"} | {
    usage: meaning for usage, meaning in _MODEL[schema.MODEL].items() if usage != "--model NAME..."
}
_LEARN = {"run": _WHICH | _OBJECTIVE | _JSON, schema.MODEL: _ONE_MODEL}
_TASK = "text, a file, or - for standard input; its >>> examples count as tests"
_REPO = "a git repository, or a folder in one (default: here)"
_TASKS = "JSONL or JSON: HumanEval's, MBPP's, or task_id, prompt, visible_tests, hidden_tests"
_COMMANDS: dict[str, tuple[str, Groups]] = {
    "solve": (
        "find a program, or with --check a patch, that passes your tests",
        _searching(schema.SolveSettings, "task", "TASK", _TASK),
    ),
    "improve": (
        "find a branch that measurably improves a metric",
        _searching(schema.ImproveSettings, "project", "[REPO]", _REPO),
    ),
    "resume": (
        "go on with a run; budget flags raise its budget",
        {"which": _WHICH | _JSON} | _options(schema.AllSettings, resuming=True),
    ),
    "steer": ("advise a run, live or at its next resume", {"run": _WHICH | _STEER}),
    "apply": ("put a run's best change into your checkout", {"run": _WHICH | _APPLY}),
    "runs": ("list the runs in this folder", {"output": _JSON}),
    "show": ("show a run's verdict, cost and tree", {"run": _WHICH | _SHOW | _JSON}),
    "clean": ("delete a run's worktrees and losing branches", {"run": _WHICH}),
    "tune": ("suggest changes to the evaluator's rubric", _LEARN),
    "distill": ("turn the winning path into a reusable prompt", _LEARN),
    "bench": (
        "compare strategies on hidden tests; budgets are for each task",
        _searching(schema.BenchSettings, "tasks", "TASKS", _TASKS),
    ),
    "skill": ("print instructions with which a coding agent uses improve", {"output": _SKILL}),
    "doctor": (
        "check the model, the sandbox, git and agents",
        _MODEL | {schema.SANDBOX: _options(schema.SandboxSettings)[schema.SANDBOX]},
    ),
}


class _Single(argparse.Action):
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


def _add(parser: argparse.ArgumentParser, groups: Groups) -> None:
    for title, flags in groups.items():
        group = parser.add_argument_group(title)
        for usage, meaning in flags.items():
            name, _, value = usage.partition(" ")
            meaning = meaning.replace("%", "%%")
            if not name.startswith("--"):
                nargs = "?" if name.startswith("[") else None
                group.add_argument("subject", metavar=name.strip("[]"), nargs=nargs, help=meaning)
            elif value:
                action: Any = "append" if value.endswith("...") else _Single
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
        groups = _COMMANDS[given.command][1]
        known = [usage.split()[0] for flags in groups.values() for usage in flags]
        parsers[given.command].error(f"Unknown flag {extra[0]!r}.{_nearest(extra[0], known)}")
    if extra or not given.command:
        parser.error(f"Did not expect {' '.join(extra)!r}. Put text that has spaces in quotes.")
    return {name: value for name, value in vars(given).items() if value is not None}
