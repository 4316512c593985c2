"""Pass the hooks on to the commands of tox and nox, which choose their variables themselves."""

from __future__ import annotations

import functools
import subprocess
from typing import Any

from .python_startup import Hidden, add_variables


def install(module: Any) -> None:
    popen: Any = subprocess.Popen
    start = popen.__init__

    @functools.wraps(start)
    def start_with_hooks(*arguments: Any, **options: Any) -> None:
        if options.get("env") is not None and not Hidden.depth:
            options["env"] = dict(options["env"])
            add_variables(options["env"])
        start(*arguments, **options)

    popen.__init__ = start_with_hooks
