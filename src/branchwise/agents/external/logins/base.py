"""Define `Login`: the variables, files and hosts with which a confined agent calls its API.

Hosts come from the user's own settings, and never from the workspace, where a model could change
them. An administrator's settings under /etc still apply to the agent.
"""

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from branchwise.agents.external.logins.subscription import Subscription
from branchwise.engine.errors import Outage
from branchwise.engine.masking import is_credential, is_distinctive
from branchwise.engine.text import one_line
from branchwise.env.proxy import Host
from branchwise.process import pool
from branchwise.process.command import MIB, Command, Limits

# In the scratch home. With --allow-read ~, the user's own folder would cover one of the same name.
FOLDER = ".branchwise-agent"
_ASSIGNMENT = re.compile(
    r"""(?m)^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*(?:"([^"]*)"|'([^']*)'|([^\s#]*))"""
)
_CERTIFICATES = ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE")
Settings = dict[str, Any]


@dataclass
class Login:
    """Gather what one run of an agent gets of the user's. Nothing is ever copied back."""

    home: Path  # the scratch home, as the agent sees it
    given: Mapping[str, str] = field(default_factory=dict)  # by --env
    # All of the user's variables, from which the agent's own are taken.
    user: dict[str, str] = field(default_factory=lambda: dict(os.environ))
    variables: dict[str, str] = field(default_factory=dict)
    keys: list[str] = field(default_factory=list)  # those variables that its shell must not get
    absent: list[str] = field(default_factory=list)  # variables that would lead it astray
    secrets: set[str] = field(default_factory=set)
    files: dict[str, bytes] = field(default_factory=dict)  # by their path in the scratch home
    readable: list[str] = field(default_factory=list)
    hosts: list[str] = field(default_factory=list)
    subscription: Subscription | None = None

    def __post_init__(self) -> None:
        self.add({})

    @property
    def folder(self) -> Path:
        return self.home / FOLDER

    def add(self, variables: Mapping[str, Any], overrides: bool = True) -> None:
        """Count the variables that an agent's own settings define among the user's."""
        more = {name: str(value) for name, value in variables.items()}
        self.user = {**(self.user | more if overrides else more | self.user), **self.given}
        self.take_paths(*_CERTIFICATES)

    def first(self, *names: str) -> str:
        """Return the first of these variables that has a value."""
        return next(filter(None, (self.user.get(name, "").strip() for name in names)), "")

    def is_on(self, name: str) -> bool:
        return self.first(name).lower() in ("1", "true", "yes", "on")

    def take_keys(self, *names: str) -> None:
        """Pass these variables on to the agent, but not to its shell."""
        for name in filter(self.first, names):
            self.variables[name] = self.user[name]
            self.keys += [] if name in self.given or name in self.keys else [name]
            self.keep_secret({"key": self.user[name]})

    def take_settings(self, names: Iterable[str]) -> None:
        """Pass on those of these variables that hold no credentials."""
        present = (name for name in names if name in self.user)
        self.variables |= {n: self.user[n] for n in present if not is_credential(n, self.user[n])}

    def take_paths(self, *names: str) -> None:
        """Pass on these variables, and let the agent read the files that they name."""
        for name in (name for name in names if os.path.isfile(self.first(name))):
            self.variables[name] = os.path.abspath(self.first(name))
            self.readable.append(self.variables[name])

    def named(self, pattern: str) -> list[str]:
        return list(filter(re.compile(pattern).fullmatch, self.user))

    def reach(self, *addresses: object) -> None:
        """Allow hosts, each given as a URL, or as a name that serves HTTPS."""
        for address in map(str, addresses):
            try:
                self.hosts.append(str(Host.of(address if "://" in address else f"{address}:443")))
            except ValueError:
                raise Outage(
                    f"The agent's API is set to {one_line(address)!r}, which is not an address."
                    " Give one like https://HOST/PATH, then resume."
                ) from None

    def reach_by(self, variable: str, *defaults: str) -> None:
        """Allow the host of the URL in a variable, or if there is none, the default ones."""
        self.reach(*([self.first(variable)] if self.first(variable) else defaults))
        self.take_settings([variable])
        if variable not in self.variables:  # The URL holds a password.
            self.take_keys(variable)

    def put(self, path: str, settings: Settings) -> None:
        """Give the agent a JSON file."""
        self.keep_secret(settings)
        self.files[path] = json.dumps(settings, default=str).encode()

    def copy(self, source: Path, path: str) -> None:
        """Give the agent a file as it is, if the user has it."""
        with contextlib.suppress(OSError):
            self.files[path] = source.read_bytes()

    def keep_secret(self, settings: Settings) -> None:
        """Note the credentials in some settings, so that no output or change can hold them."""
        found = (text for name, text in texts_in(settings) if is_credential(name, text))
        self.secrets.update(filter(is_distinctive, found))

    async def ask(self, *argv: str) -> str:
        """Run a program of the user's that prints a credential. Return nothing if it fails."""
        command = Command(["/usr/bin/env", *argv], self.user, "/", limits=Limits(60, MIB))
        outcome = await pool.run(command)
        return outcome.stdout_text.strip() if outcome.ok else ""


def read(file: Path, parse: Callable[[str], object] = json.loads) -> Settings:
    """Read a file of the user's settings. A missing or an empty one has none."""
    try:
        text = file.read_text("utf-8-sig")
        return table(parse(text) if text.strip() else None)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return {}
    except (OSError, ValueError, yaml.YAMLError) as error:
        # A parser's message may quote a line that holds a key.
        cause = error.strerror if isinstance(error, OSError) else "its syntax is wrong"
        raise Outage(f"Cannot read {file} for the agent: {cause}. Fix it, then resume.") from None


def dotenv(text: str) -> Settings:
    return {name: "".join(spellings) for name, *spellings in _ASSIGNMENT.findall(text)}


def table(value: object, *keys: str) -> Settings:
    """Return the table at these keys, or an empty one if anything else is there."""
    if not isinstance(value, dict):
        return {}
    return table(value.get(keys[0]), *keys[1:]) if keys else value


def only(settings: Settings, *names: str) -> Settings:
    return {name: settings[name] for name in names if name in settings}


def scalars(settings: Settings) -> Settings:
    """Select the plain options. Hooks, servers, rules and projects are all tables or lists."""
    return {name: value for name, value in settings.items() if isinstance(value, str | int | float)}


def texts_in(value: object, name: str = "") -> Iterator[tuple[str, str]]:
    """Yield each string in nested settings, with the key that it is under."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict):
        yield from (pair for key, inner in value.items() for pair in texts_in(inner, str(key)))
    elif isinstance(value, list):
        yield from (pair for inner in value for pair in texts_in(inner, name))
