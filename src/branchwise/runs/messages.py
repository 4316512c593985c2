"""Write and read the message files in a run's inbox folder."""

import json
import secrets
import time
from pathlib import Path

from branchwise.config import files
from branchwise.engine.errors import Outage
from branchwise.engine.journal.records import Facts

FOLDER = "inbox"
_FIELDS: dict[str, dict[str, type]] = {  # that each topic needs
    "hint": {"text": str},
    "try": {"commit": str},
    "reject": {"node": int, "text": str},
    "stop": {},
}


def post(run_dir: Path, topic: str, **fields: str | int) -> None:
    """Put a message in a run's inbox."""
    folder = run_dir / FOLDER
    try:
        folder.mkdir(exist_ok=True)
        name = f"{time.time_ns()}-{secrets.token_hex(4)}.json"
        files.write(folder / name, json.dumps({"topic": topic} | fields))
    except OSError as error:
        raise Outage(f"Cannot write in {folder}: {error.strerror}.") from None


def waiting(run_dir: Path) -> list[Path]:
    """List the message files that the run has not taken yet, oldest first."""
    return sorted((run_dir / FOLDER).glob("*.json"))


def read(file: Path) -> Facts | None:
    """Return a message's topic and fields, or None if the file is damaged or gone."""
    try:
        message = json.loads(file.read_bytes())
        fields = _FIELDS[message["topic"]]
        is_whole = all(type(message[name]) is kind for name, kind in fields.items())
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return None
    return {name: message[name] for name in ("topic", *fields)} if is_whole else None
