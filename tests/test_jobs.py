"""The commands, from Python."""

import asyncio
from pathlib import Path

import pytest
from projects import improving, project
from scripted import error
from support import ASSERTS, HALF, RIGHT, in_turn, result, write

from branchwise import InputError, load
from branchwise.jobs import improve, resume, solve


def as_printed():
    shown = result("show")
    del shown["tree"]
    return shown


def test_solve_and_resume_return_what_json_prints(serve, capfd):
    write({"tests.py": ASSERTS, "task.md": "Double."})
    server = serve(in_turn(HALF, RIGHT))
    settings = {"model": "m", "base_url": server.url, "workers": 1, "strategy": "sample"}
    first = solve(Path("task.md"), tests=[Path("tests.py")], budget_nodes=1, **settings)
    assert (first["status"], first, capfd.readouterr().out) == ("unsolved", as_printed(), "")
    with pytest.raises(InputError, match=r"cannot set tests. It can set: .*budget_nodes"):
        resume(first["run_dir"], tests="other.py")
    second = resume(first["run_dir"], budget_nodes=3, hint=None)
    assert (second["status"], second) == ("solved", as_printed())
    assert "x * 2" in load(second["run_dir"]).best.state


def test_improve_inside_a_running_loop():
    project()
    flags = list(map(str, improving()))
    settings = {"goal": "More.", "metric": "sh measure.sh", "maximize": True, "budget_nodes": 2}
    settings["agent_command"] = flags[flags.index("--agent-command") + 1]

    async def main():
        return improve(Path.cwd(), from_="HEAD", **settings)

    outcome = asyncio.run(main())
    assert (outcome["status"], outcome) == ("improved", as_printed())
    assert load(outcome["run_dir"]).solved
    assert improve(dry_run=True, **settings)["baseline"]["score"] == outcome["baseline"]["score"]


def test_bad_input_is_raised_and_an_outage_is_a_result(serve):
    write({"tests.py": ASSERTS})
    with pytest.raises(InputError, match="Did you mean 'budget_nodes'"):
        solve("Double.", budget_node=1)
    with pytest.raises(InputError, match="text or a path"):
        solve(7)
    with pytest.raises(InputError, match="no run"):
        resume()
    url = serve(lambda body: error(503, "Busy.")).url
    outcome = solve("Double.", tests="tests.py", model="m", base_url=url, retry_time=0.1)
    assert (outcome["status"], "Busy." in outcome["error"]) == ("failed", True)
    assert Path(outcome["run_dir"]).is_dir()
