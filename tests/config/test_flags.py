import re
import subprocess
import sys

import pytest

from branchwise.cli import flags


@pytest.mark.parametrize("command", flags.COMMANDS)
def test_no_flag_that_is_given_twice_is_dropped_silently(command, capsys):
    usages = [usage for group in flags.groups_of(command).values() for usage in group]
    subject = ["x"] if command in ("solve", "bench") else []
    repeated = set()
    for flag, _, value in (usage.partition(" ") for usage in usages):
        if value:
            given = flags.parse([command, *subject, flag, "a", f"{flag}=b"])
            kept, said = given[flag[2:].replace("-", "_")], capsys.readouterr().err
            if kept == ["a", "b"]:
                repeated.add(flag)
            else:
                assert (kept, f"{flag} is given twice" in said) == ("b", True)
    assert ("--strategy" in repeated) == (command == "bench")
    assert command not in ("tune", "distill") or not repeated  # they ask one model


@pytest.mark.parametrize("command", ["solve", "improve", "bench", "resume"])
def test_help_shows_the_common_flags_and_help_all_shows_every_flag(command, capsys):
    def shown(flag):
        with pytest.raises(SystemExit):
            flags.parse([command, flag])
        text = capsys.readouterr().out
        return text, set(re.findall(r"(?m)^  (--[\w-]+)", text)) - {"--help-all"}

    every = {usage.split()[0] for group in flags.groups_of(command).values() for usage in group}
    text, common = shown("--help")
    assert 10 <= len(common) <= 13
    assert text.endswith(f"branchwise {command} --help-all\n")
    assert common < shown("--help-all")[1] == {flag for flag in every if flag.startswith("--")}


def test_help_does_not_import_slow_modules():
    command = [sys.executable, "-X", "importtime", "-m", "branchwise", "solve", "--help"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "branchwise.config.spec" in imported
    assert "pydantic" not in imported
    assert "asyncio" not in imported
