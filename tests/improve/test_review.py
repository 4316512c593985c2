"""A reviewer probes a would-be winner. A difference rules it out, and an opinion is a doubt."""

import json
import re
import shutil
from pathlib import Path

import pytest
from projects import ADD_ONE, improving, in_steps, project, strategy
from release.test_stored_runs import FIXTURES, rewrite
from repo.test_outside_agents import stand_in as stand_in
from scripted import STALL, Calls, calling, error, prompt_of
from support import cli, git, refusal, repository, result, started, tree_of, until, write

from branchwise.engine.budget import Budget, Usage
from branchwise.jobs.improving.reviewers import to_keep

FINE = calling("finish", summary="I have nothing to add.")
LIBRARY = """\
from collections.abc import Mapping


def pick(record, name):
    return record.get(name) if isinstance(record, Mapping) else None


def names(record):
    return sorted(sorted(record))
"""
# The score is the number of calls, which is steady.
BENCH = """\
import sys
import records

calls, record = [], {"b": 1, "a": 2}
sys.setprofile(lambda frame, event, _: calls.append(event))
for _ in range(10):
    records.pick(record, "a"), records.names(record)
sys.setprofile(None)
print(calls.count("call") + calls.count("c_call"))
"""
ONLY_DICTS = LIBRARY.replace("isinstance(record, Mapping)", "type(record) is dict")
ANY_MAPPING = LIBRARY.replace("isinstance(", "type(record) is dict or isinstance(")
SORTS_ONCE = LIBRARY.replace("sorted(sorted(record))", "sorted(record)")
CACHED = LIBRARY.replace("def names(record):", "def names(record, _known={}):").replace(
    "    return sorted(sorted(record))",
    "    if (key := (*record,)) not in _known:\n"
    "        _known[key] = sorted(record)\n"
    "    return _known[key]",
)
PROBE = """\
from collections import UserDict
import records

print("UserDict:", records.pick(UserDict(a=1), "a"))
records.names({"a": 1}).append("stale")
print("again:", records.names({"a": 1}))
"""


def probing(text, name="probe.py", command="python3 -m branchwise_probe.probe", folder=""):
    path = f"{folder}branchwise_probe/{name}"
    finish = {"summary": "I wrote a probe.", "test_command": command}
    return Calls([("write", {"path": path, "text": text}), ("finish", finish)])


def in_shell(text, folder=""):
    return probing(text, "probe.sh", "sh branchwise_probe/probe.sh", folder)


def one_try():
    """A strategy that asks the model nothing, and gives no failure back."""
    return strategy("adaptive", code_debug_tries=0)


def reviewer(first, second=FINE):
    return lambda body: second if "You wrote a probe" in prompt_of(body) else first


def writing(*versions):
    """A project, and a run whose agent writes these versions of it and keeps its prompts."""
    repository({"records.py": LIBRARY, "bench.py": BENCH})
    write({f"../version-{n}": text for n, text in enumerate(versions)})
    above = Path("..").resolve()
    steps = (
        f'cp {above}/version-{n} records.py; cp "$BRANCHWISE_PROMPT_FILE" {above}/prompt-{n}'
        for n in range(len(versions))
    )
    flags = {"metric": "python3 bench.py", "direction": "--minimize", "agent": in_steps(*steps)}
    return lambda *more, nodes=1: improving(*one_try(), *more, nodes=nodes, **flags)


def code_of(outcome):
    return git("show", f"{outcome['best']['commit']}:records.py") + "\n"


@pytest.mark.parametrize(
    ("wrong", "right", "shown"),
    [
        (ONLY_DICTS, ANY_MAPPING, "-UserDict: 1\n+UserDict: None"),
        (CACHED, SORTS_ONCE, "-again: ['a']\n+again: ['a', 'stale']"),
    ],
    ids=["UserDict", "result cache"],
)
def test_a_probe_rules_a_change_out_and_the_agent_repairs_it(wrong, right, shown, serve):
    server = serve(reviewer(probing(PROBE)))
    outcome = result(*writing(wrong, right)(*server.flags))
    assert (code_of(outcome), outcome["warnings"], outcome["evidence"]["doubts"]) == (right, [], [])
    found, passed = outcome["evidence"]["probes"]
    assert (found["ruled_out"], found["passed"], passed["difference"]) == ([1], True, "")
    assert shown in found["difference"]
    assert (
        Path(outcome["run_dir"], found["folder"], "branchwise_probe/probe.py").read_text() == PROBE
    )
    assert all(part in Path("../prompt-1").read_text() for part in (shown, PROBE))
    first, second, _ = server.prompts
    assert "\n-    return " in first
    assert shown in second
    assert "ruled out experiment 1" in cli("show").stdout
    assert (result("resume")["best"], len(server.requests)) == (outcome["best"], 3)
    cli("apply")
    assert (Path("records.py").read_text(), Path("branchwise_probe").exists()) == (right, False)


def test_every_node_that_shows_the_difference_is_ruled_out_and_a_clean_ancestor_wins(serve):
    both = ONLY_DICTS.replace("sorted(sorted(record))", "sorted(record)")
    more = both.replace("record.get(name)", "record[name]")
    server = serve(reviewer(probing(PROBE)))
    outcome = result(*writing(SORTS_ONCE, both, more, both, both)(*server.flags, nodes=3))
    assert (outcome["best"]["id"], code_of(outcome)) == (1, SORTS_ONCE)
    assert outcome["evidence"]["probes"][0]["ruled_out"][:2] == [2, 3]
    assert {node.score for node in tree_of(outcome).nodes[2:]} == {None}


def test_a_probe_checks_later_experiments_at_once(serve):
    server = serve(reviewer(probing(PROBE)))
    again = ONLY_DICTS.replace("sorted(sorted(record))", "sorted(record)")
    outcome = result(*writing(ONLY_DICTS, ONLY_DICTS, again)(*server.flags), code=1)
    assert "no proven result" in refusal("apply")
    outcome = result("resume", "--budget-nodes", 2, code=1)
    assert "the probe `python3 -m branchwise_probe.probe` differs" in tree_of(outcome)[-1].error
    assert len(server.requests) == 2


def test_repairs_are_bounded_and_cost_no_node(serve):
    def script(body):  # Each reviewer objects to the value that the last try has reached.
        value = 11 + len(server.requests) // 2
        return reviewer(in_shell(f"grep -c {value} value.txt; true"))(body)

    project()
    server = serve(script)
    outcome = result(*improving(*server.flags, *one_try()), code=1)
    assert "1 of 1 experiment" in cli("show").stdout
    assert [probe["ruled_out"] for probe in outcome["evidence"]["probes"]] == [[1], [2], [3]]
    assert (len(tree_of(result("resume", code=1))), len(server.requests)) == (4, 6)


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("cat value.txt; date +%N", "prints differently each time"),
        ("cat value.txt; nonesuch", "fails on the baseline"),
        ("cat value.txt", "+11"),
    ],
)
def test_its_author_sees_a_faulty_probe_once_and_may_correct_it(text, told, serve):
    project()
    server = serve(reviewer(in_shell(text), in_shell("wc -l < value.txt")))
    outcome = result(*improving(*server.flags))
    assert (len(server.requests), told in server.prompts[1]) == (2, True)
    assert [probe["passed"] for probe in outcome["evidence"]["probes"]] == [True]


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        (in_shell("cat value.txt; date +%N"), "prints differently each time"),
        (probing("print(1)", command=""), "without a command"),
        ("No idea.", "No idea."),
    ],
)
def test_a_winner_stands_without_a_usable_probe(reply, why, serve):
    project()
    outcome = result(*improving("--edit", "value.txt", *serve(reviewer(reply)).flags))
    assert (outcome["warnings"], outcome["evidence"]["probes"]) == ([], [])
    assert why in outcome["evidence"]["not_probed"]


def test_a_difference_that_does_not_repeat_is_none(serve, tmp_path):
    project()
    once = in_shell(f"grep -q 11 value.txt && mkdir {tmp_path}/seen 2>/dev/null; echo $?")
    assert result(*improving(*serve(reviewer(once)).flags))["evidence"]["probes"][0]["passed"]


def test_a_probe_runs_confined_in_a_subfolder_and_cannot_read_the_holdout(serve, tmp_path):
    files = {"value.txt": "10\n", "measure.sh": "cat value.txt", "secret.sh": "cat value.txt # 42"}
    repository({f"sub/{name}": text for name, text in files.items()})
    probe = in_shell(f"cat value.txt secret.sh; touch {tmp_path}/escaped; true", "sub/")
    server = serve(reviewer(probe))
    flags = ["sub", "--holdout", "sh secret.sh", "--edit", "value.txt", *server.flags]
    agent = "echo 11 > value.txt"
    outcome = result(*improving(*flags, *one_try(), agent=agent, leaves_marks=False), code=1)
    assert "-10\n+11" in outcome["evidence"]["probes"][0]["difference"]
    assert "# 42" not in json.dumps([server.requests, outcome])
    assert not (tmp_path / "escaped").exists()


def test_an_opinion_is_a_doubt_that_goes_wherever_the_result_does(serve):
    project()
    server = serve(reviewer(probing("It hard-codes <the> score.", "doubt.txt", "")))
    outcome = result(*improving("--edit", "value.txt", *server.flags))
    doubt = "In the opinion of scripted, which no probe shows: It hard-codes <the> score."
    assert outcome["warnings"] == outcome["evidence"]["doubts"] == [doubt]
    assert (result("resume")["warnings"], len(server.requests)) == ([doubt], 1)
    shown = " ".join(
        cli("show", "--html", "../page.html").stdout.split() + cli("show").stdout.split()
    )
    assert (f"Doubt {doubt}" in shown, "Warning" in shown) == (True, False)
    assert "1 doubt about" in (page := Path("../page.html").read_text())
    assert "<ul><li>In the opinion" in page
    for flags in ([], ["--node", 1], ["--commit"]):
        assert f"Doubt: {doubt}\nTo take it anyway, give --force." in refusal("apply", *flags)
    assert Path("value.txt").read_text() == "10\n"
    cli("apply", "--force", "--commit")
    assert " ".join(git("log", "-1", "--format=%B").split()).endswith(f"Doubt: {doubt}")


def test_a_doubt_goes_on_to_a_later_winner_that_holds_the_change(serve):
    project()
    server = serve(reviewer(probing("It skips work.", "doubt.txt", "")))
    first = result(*improving(*server.flags, "--budget-calls", 2))
    server.script = lambda body: "It is right."
    later = result("resume", "--budget-nodes", 2, "--budget-calls", 9)
    assert (later["best"]["id"], later["evidence"]["doubts"]) == (2, first["evidence"]["doubts"])


def test_a_doubt_goes_on_to_a_run_that_starts_from_the_result(serve):
    project()
    doubting = reviewer(probing("It skips work.", "doubt.txt", ""))
    first = result(*improving(*serve(doubting).flags, "--run-dir", "../first"))
    (doubt,) = result(*improving("--from", first["run_dir"]))["evidence"]["doubts"]
    assert doubt == f"Of the run first: {first['evidence']['doubts'][0]}"
    assert "It skips work." in refusal("apply")


def test_an_opinion_in_a_run_of_the_release_is_a_doubt():
    shutil.copytree(FIXTURES / "format-1/ended/improve-merge-hint", "run")
    opinion = "In the opinion of the model m, the winner may game the metric: It does."
    warnings = f'"warnings":["{opinion}","A case is worse."]'
    rewrite(Path("run/journal.jsonl"), lambda text: text.replace('"warnings":[]', warnings))
    assert result("show", "run")["evidence"]["doubts"] == [opinion]
    assert f"Doubt: {opinion}\nTo take" in refusal("apply", "run")


def test_an_outage_in_the_review_is_a_doubt_until_a_resume_has_made_it(serve):
    project()
    server = serve(lambda body: error(401, "Wrong key."))
    outcome = result(*improving(*server.flags))
    assert "An outage prevented its review" in refusal("apply")
    assert "Wrong key" in outcome["evidence"]["not_probed"]
    server.script = reviewer(in_shell("echo a"))
    assert result("resume")["evidence"]["doubts"] == []
    cli("apply")


def test_nobody_reviews_without_a_capable_model(serve):
    project()
    assert result(*improving())["evidence"]["not_probed"] == "That needs a --model."
    server = serve("Unused.").fill_with(lambda body: [""])
    assert "larger model" in result(*improving(*server.flags))["evidence"]["not_probed"]
    assert server.requests == []


def test_a_makers_agent_reviews_with_dollars_that_were_kept_for_it(stand_in):
    project()
    probes = (
        "mkdir branchwise_probe; echo 'echo a' > branchwise_probe/probe.sh;"
        ' echo "sh branchwise_probe/probe.sh" > "$BRANCHWISE_REPRO_FILE"'
    )
    report = json.dumps({"type": "result", "subtype": "success", "total_cost_usd": 0.01})
    script = f'case "$*" in *"are reviewing"*) {probes};; *) {ADD_ONE};; esac; echo \'{report}\''
    arguments = stand_in("claude", script)
    outcome = result(*improving("--agent", "claude", "--budget-usd", 1, *one_try(), agent=None))
    assert [probe["passed"] for probe in outcome["evidence"]["probes"]] == [True]
    working, reviewing = map(float, re.findall(r"--max-budget-usd (\S+)", arguments()))
    assert 2 / 3 <= working <= 0.9 < reviewing <= 0.99


@pytest.mark.slow
def test_outputs_are_compared_on_a_cluster(serve):
    server = serve(reviewer(probing(PROBE)))
    flags = [*server.flags, "--dask", "local", "--same", "python3 -c 'import records; print(1)'"]
    outcome = result(*writing(ONLY_DICTS, ANY_MAPPING)(*flags))
    assert (code_of(outcome), outcome["evidence"]["same"]) == (ANY_MAPPING, True)
    assert outcome["evidence"]["probes"][0]["ruled_out"] == [1]


def working(body):
    """A built-in agent that raises the value with each call, and then reviews it."""
    if "You are reviewing a change" in prompt_of(body):
        return in_shell("echo a")
    raises = "echo $(( $(cat value.txt) + 1 )) > value.txt"
    return Calls([("run", {"command": raises}), ("finish", {"summary": "Raise the value."})])


@pytest.mark.parametrize(("calls", "experiments", "probes"), [(1, 1, 0), (3, 2, 1)])
def test_calls_are_kept_for_the_review_unless_the_budget_is_too_small(
    calls, experiments, probes, serve
):
    project()
    flags = [*serve(working).flags, "--budget-calls", calls, "--strategy", "adaptive"]
    outcome = result(*improving(*flags, agent=None, nodes=None))
    assert (outcome["usage"]["calls"], len(outcome["evidence"]["probes"])) == (calls, probes)
    assert sum(node.data.get("tries", 0) for node in tree_of(outcome)) >= experiments
    assert probes or "no room for a review" in outcome["evidence"]["not_probed"]


@pytest.mark.slow
def test_a_review_that_outlasts_the_budget_of_time_leaves_the_winner_standing(serve):
    project()
    outcome = result(*improving(*serve(lambda body: STALL).flags, "--budget-time", 30))
    assert (outcome["best"]["id"], outcome["evidence"]["doubts"]) == (1, [])
    assert "no room for a review" in outcome["evidence"]["not_probed"]


def test_what_is_kept_follows_the_budget():
    review = Usage(3, 20_000, 1000, 0.1)
    assert to_keep(Budget(nodes=20, calls=2), review) == {}
    assert to_keep(Budget(tokens=30_000, usd=0.5), review) == {"tokens": 10_000, "usd": 0.1}
    assert to_keep(Budget(calls=50, usd=100, seconds=1000), review) == {
        "calls": 5, "usd": 1.0, "seconds": 100,
    }  # fmt: skip


@pytest.mark.parametrize(
    "kind", ["conversations", pytest.param("adaptive", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(
    "stalled", [5, *(pytest.param(call, marks=pytest.mark.slow) for call in (2, 3, 4, 6))]
)
def test_a_kill_in_the_review_or_the_repair_repeats_no_call_and_loses_no_probe(
    stalled, kind, serve
):
    def edit(text):
        return calling("write", path="records.py", text=text)

    replies = [
        Calls([*edit(ONLY_DICTS).calls, *FINE.calls]), probing(PROBE), FINE,
        edit(ANY_MAPPING), FINE, FINE,
    ]  # fmt: skip
    replies.insert(stalled - 1, STALL)
    server = serve(lambda body: replies[len(server.requests) - 1])
    repository({"records.py": LIBRARY, "bench.py": BENCH})
    flags = {"metric": "python3 bench.py", "direction": "--minimize", "agent": None}
    with started(*improving(*server.flags, "--strategy", kind, **flags)) as process:
        until(lambda: len(server.requests) == stalled)
        process.kill()
    outcome = result("resume")
    assert (code_of(outcome), len(server.requests)) == (ANY_MAPPING, 7)
    assert [probe["ruled_out"] for probe in outcome["evidence"]["probes"]] == [[1]]
