from typing import Any

from branchwise.cli import health, output
from branchwise.engine.tasks import block_on
from branchwise.settings import sources
from branchwise.settings.schema import DoctorSettings


def run(command: str, flags: dict[str, Any], as_json: bool) -> int:
    file = flags.pop("config", None)
    broken = False
    for name, required, check in health.checks(sources.load(DoctorSettings, flags, file)):
        sound, finding = block_on(health.finding(check))
        mark = "ok" if sound else "FAILED" if required else "absent"
        output.lines([f"{mark:<7} {name:<8} {finding}"])
        broken = broken or (required and not sound)
    return int(broken)
