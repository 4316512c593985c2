import pytest

from branchwise.cli import flags


@pytest.mark.parametrize("command", flags._COMMANDS)
def test_no_flag_that_is_given_twice_is_dropped_silently(command, capsys):
    usages = [usage for group in flags._COMMANDS[command][1].values() for usage in group]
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
