"""Run the `branchwise` command. A subcommand's module is imported only when it runs."""

import importlib
import sys

from branchwise.cli.flags import parse

_SHARED = dict.fromkeys(["solve", "improve", "bench", "resume"], "search")
_SHARED |= dict.fromkeys(["tune", "distill"], "learn")


def main() -> None:
    flags = parse(sys.argv[1:])
    from branchwise.cli import output
    from branchwise.engine.errors import InputError, Outage

    output.set_up()
    command, as_json = flags.pop("command"), flags.pop("json", False)
    module = _SHARED.get(command, command)
    try:
        code = importlib.import_module(f"branchwise.cli.{module}").run(command, flags, as_json)
        sys.stdout.flush()
    except InputError as error:
        code = output.refuse(error, 2)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        code = 141
    except (Outage, OSError) as error:
        code = output.refuse(error, 3)
        if as_json:
            output.json({"status": "failed", "stop_reason": "error", "error": str(error)})
    except KeyboardInterrupt:
        code = 130
    output.flush_or_discard()
    sys.exit(code)
