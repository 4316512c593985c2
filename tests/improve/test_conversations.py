"""The default strategy: conversations that make many experiments through `measure`."""

import itertools
import re
from pathlib import Path

import pytest
from projects import ADD_ONE, improving, project
from scripted import STALL, Calls, answers_in, calling, prompt_of, talking
from support import cli, git, result, started, tree_of, until, write

from branchwise.code import experiments
from branchwise.engine.journal.history import History

SUM = "awk '{ sum += $1 } END { print sum }' *.txt"


def setting(value, path="value.txt", *more):
    edit = ("write", {"path": path, "text": f"{value}\n"})
    return Calls([edit, *more, ("measure", {"summary": f"Set {path} to {value}"})])


def finish(notes="Nothing is left."):
    return calling("finish", summary=notes)


def is_working(body):
    return any(tool["function"]["name"] == "measure" for tool in body.get("tools", ()))


def conversing(serve, *conversations):
    """Serve each conversation its replies, in the order in which they begin."""
    scripts = {}

    def script(body):
        if not is_working(body):
            return finish("It is sound.")
        if prompt_of(body) not in scripts:
            scripts[prompt_of(body)] = talking(*conversations[len(scripts)])
        return scripts[prompt_of(body)](body)

    return serve(script)


def working(server):
    return list(filter(is_working, server.requests))


def openings(server):
    return [prompt_of(body) for body in working(server) if len(body["messages"]) == 1]


def command(server, *more, **options):
    return improving(*server.flags, "--check", "sh tests/test_value.sh", *more, agent="", **options)


def shape(outcome):
    return [(node.parent.id, node.score) for node in tree_of(outcome).nodes[1:]]


def test_each_measurement_is_a_node_and_only_a_gain_is_kept(serve):
    project()
    look = calling("run", command="cat value.txt")
    replies = [setting(12), setting(11), look, setting(500), look, setting(15)]
    server = conversing(serve, replies)
    outcome = result(*command(server, nodes=4))
    assert shape(outcome) == [(0, 12), (1, 11), (1, None), (1, 15)]
    assert (outcome["nodes"], outcome["stop_reason"]) == (4, "budget_nodes")
    assert [node.state["branch"][-2:] for node in tree_of(outcome)][1:] == ["/1", "/2", "/3", "/4"]
    _, kept, _, worse, seen, _, failed, seen_again = answers_in(working(server)[-1])
    assert "It is kept" in kept and "It is undone" in worse and "The check exited" in failed
    assert seen.startswith("12\n") and seen_again.startswith("12\n")
    assert len(working(server)) == len(replies), "nothing is asked once the budget is spent"
    assert "Set value.txt to 12" in cli("show", "--node", 4).stdout, "it shows its conversation"


def test_a_larger_budget_goes_on_in_the_same_conversation(serve):
    project()
    server = conversing(serve, [setting(value) for value in (11, 12, 13)])
    result(*command(server, nodes=2))
    outcome = result("resume", "--budget-nodes", 3)
    assert shape(outcome) == [(0, 11), (1, 12), (2, 13)]
    _, second, third = (body["messages"] for body in working(server))
    assert third[: len(second)] == second and "search is over" not in str(third)


@pytest.mark.parametrize("sandbox", ["bubblewrap", "landlock"])
def test_an_undone_change_can_be_taken_up_again_and_scratch_files_stay(serve, sandbox):
    project(**{"measure.sh": SUM})

    def script(body):
        answers = answers_in(body)
        folder = re.search(r"Scratch files go in (\$\w+)", str(body))[1]
        if not (answers and is_working(body)):
            scratch = ("run", {"command": f"echo 5 > {folder}/mine; echo 7 > new.txt"})
            first = Calls([scratch, *setting(500).calls])
            first.calls[-1][1]["summary"] += ", and add new.txt"
            return first if is_working(body) else finish()
        restore = answers[-1].partition("first run: ")[2].strip()
        again = ("run", {"command": f"{restore} && cp {folder}/mine value.txt"})
        return Calls([again, ("measure", {"summary": "Keep new.txt and lower the value"})])

    # The finishing pass then drops the lower value.
    outcome = result(*command(serve(script), nodes=2), "--sandbox", sandbox)
    assert shape(outcome) == [(0, None), (0, 12), (2, 17)]


def test_nothing_is_measured_after_a_failed_edit_or_without_a_change(serve):
    project()
    broken = ("edit", {"path": "value.txt", "old": "absent", "new": "x"})
    replies = [calling("measure", summary="Nothing"), setting(11, "value.txt", broken), finish()]
    server = conversing(serve, replies)
    assert shape(result(*command(server))) == [(0, 11)]
    unchanged, _, _, refused = answers_in(working(server)[-1])
    assert "no file has changed" in unchanged and "not measured" in refused


def test_stalled_conversations_are_merged_and_a_fresh_one_gets_their_notes(serve):
    project(**{"measure.sh": SUM, "other.txt": "0\n"})
    misses = [setting(value) for value in range(experiments.STALL)]
    server = conversing(
        serve,
        [setting(20), *misses, finish("Try other.txt next.")],
        [setting(5, "other.txt"), setting(6, "other.txt"), finish("Both add up.")],
        [setting(30), finish()],
    )
    outcome = result(*command(server, "--target", 36, nodes=18))
    assert shape(outcome)[5:] == [(0, 15), (6, 16), (1, 26), (8, 36)]
    assert (tree_of(outcome)[8].also, outcome["stop_reason"]) == (7, "target")
    assert "another agent will take over" in answers_in(working(server)[5])[-1]
    first, second, fresh = openings(server)
    assert "different algorithm" in second and "different algorithm" not in first + fresh
    assert "Try other.txt next." in fresh and "Both add up." in fresh


def test_a_fresh_conversation_sees_the_diff_of_a_win_that_could_not_be_merged(serve):
    project()
    rival = [[setting(value), finish()] for value in (90, 11, 12)]
    server = conversing(serve, *rival, [setting(99)])
    outcome = result(*command(server, "--target", 99, nodes=20))
    assert shape(outcome) == [(0, 90), (0, 11), (0, 12), (1, 99)]
    assert "\n+12\n" in openings(server)[-1] and "\n+90\n" not in openings(server)[2]


def test_the_agent_that_resolves_a_conflict_goes_on_as_a_conversation(serve):
    project()
    rivals = [[setting(value), finish()] for value in (20, 18)]
    server = conversing(serve, *rivals, [setting(28), setting(30)])
    outcome = result(*command(server, "--target", 30, nodes=20))
    assert shape(outcome) == [(0, 20), (0, 18), (1, 28), (3, 30)]
    assert [node.also for node in tree_of(outcome)][3:] == [2, None]
    assert tree_of(outcome)[2].state["commit"] in git("rev-list", outcome["best"]["branch"])
    assert outcome["nodes"] == 4


def test_a_change_whose_result_was_unclear_can_be_measured_again(serve):
    count = Path("../count").resolve()
    project(**{"measure.sh": f"echo >> {count}; echo $((90 + $(wc -l < {count}) % 7 * 10))"})
    outcome = result(*command(conversing(serve, [setting(11)]), nodes=2), code=1)
    first, second = tree_of(outcome).nodes[1:]
    assert (first.data["paired"]["verdict"], second.duplicate_of) == ("unclear", None)
    assert first.data["samples"] != second.data["samples"]


def test_a_change_that_a_flaky_test_failed_can_be_measured_again(serve):
    seen = Path("../seen").resolve()
    flaky = f"grep -qx 10 value.txt || test -e {seen} || {{ touch {seen}; exit 1; }}"
    project(**{"tests/test_value.sh": flaky})
    outcome = result(*command(conversing(serve, [setting(11), setting(11)]), nodes=2))
    assert shape(outcome) == [(0, None), (0, 11)]
    assert outcome["best"]["id"] == 2


def test_long_results_are_shortened_to_fit_the_budget(serve):
    project(**{"long.md": "".join(f"line {number} of a page\n" for number in range(9000))})
    pages = [("read", {"path": "long.md", "start": n, "end": n + 800}) for n in (1, 900, 1800)]
    server = conversing(serve, [Calls(pages), setting(11)])
    assert shape(result(*command(server, "--budget-tokens", 30_000))) == [(0, 11)]
    assert all(2000 < len(a) < 10_000 for a in answers_in(working(server)[1]))


def test_what_is_left_unmeasured_is_one_more_experiment(serve):
    project()
    left = Calls([setting(13).calls[0], ("finish", {"summary": "Set it to thirteen at last"})])
    outcome = result(*command(conversing(serve, [setting(12), left]), nodes=2))
    assert shape(outcome) == [(0, 12), (1, 13)]


def test_workers_share_an_exact_budget_and_lose_no_change(serve):
    project()
    values = itertools.count(11)
    server = serve(lambda body: setting(next(values)) if is_working(body) else finish())
    outcome = result(*command(server, "--workers", 3, nodes=7))
    assert len(working(server)) == outcome["nodes"] == 7
    names = [node.state["branch"] for node in tree_of(outcome) if node.action != "simplify"]
    assert len(set(names)) == len(names) and not any("-" in n[-2:] for n in names[1:])


def test_advice_reaches_a_conversation_and_a_kill_repeats_no_reply(serve):
    project()
    git("checkout", "-qb", "mine")
    write({"value.txt": "5\n"})
    git("commit", "-qam", "My own idea")
    git("checkout", "-q", "main")
    replies = [setting(11), STALL, setting(13)]
    server = conversing(serve, replies)
    server.script = lambda body, script=server.script: (
        replies[len(body["messages"]) // 3] if is_working(body) else script(body)
    )
    with started(*command(server, nodes=4)) as process:
        until(lambda: len(server.requests) == 2)
        process.kill()
    replies[1] = setting(12)
    cli("steer", "--hint", "Mind the limit.")
    cli("steer", "--try", "mine")
    outcome = result("resume")
    assert shape(outcome) == [(0, 11), (0, 5), (1, 12), (3, 13)]
    _, lost, again, last = working(server)
    assert lost["messages"] == again["messages"]
    assert str(last["messages"]).count("Mind the limit.") == 1


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], "conversations"),
        (["--context", 4000], "adaptive"),
        (["--strategy", "adaptive"], "adaptive"),
    ],
)
def test_the_default_is_for_agents_that_can_measure(serve, flags, expected):
    project()
    server = serve(lambda body: "value.txt\n```\n11\n```")
    outcome = result(*command(server, *flags))
    assert History.read(Path(outcome["run_dir"])).header["identity"]["strategy"] == expected


def test_the_search_ends_when_fresh_conversations_have_no_idea_left():
    project()
    outcome = result(*improving(agent="echo 11 > value.txt", nodes=4))
    assert (outcome["stop_reason"], outcome["nodes"]) == ("budget_nodes", 4)
    outcome = result("resume", "--budget-nodes", 100)
    assert (outcome["stop_reason"], outcome["nodes"]) == ("exhausted", 7)


def test_an_agent_that_never_measures_soon_builds_on_the_best():
    project()
    assert result(*improving(agent=ADD_ONE, nodes=4))["best"]["score"] == 13


def measuring(*edits):
    """An outside agent that makes an experiment of each edit, and is only run once."""
    calls = (
        f"{edit}; branchwise-measure 'Make change number {n}'" for n, edit in enumerate(edits, 1)
    )
    return "; ".join(calls)


def test_an_agent_that_fails_after_its_experiments_leaves_a_failed_node():
    project()
    agent = measuring("echo 11 > value.txt") + "; echo 12 > value.txt; echo >> measure.sh"
    tree = tree_of(result(*improving(agent=agent, nodes=2)))
    assert (tree[1].score, tree[2].parent.id) == (11, 1)
    assert "measure.sh is protected" in tree[2].error


def test_an_agent_that_keeps_measuring_nothing_is_told_to_stop():
    project()
    agent = "echo 11 > value.txt; while branchwise-measure 'Set it to eleven'; do :; done"
    assert shape(result(*improving("--budget-calls", 1, agent=agent, nodes=9))) == [(0, 11)]


def test_one_bad_step_that_all_finalists_hold_does_not_lose_the_gain_before_it():
    project()
    agent = measuring(*(f"echo {value} > value.txt" for value in (20, 30, 41, 42, 43, 44)))
    flags = "--final-check", "test $(cat value.txt) -lt 40", "--edit", "value.txt"
    assert result(*improving(*flags, agent=agent, nodes=6))["best"]["score"] == 30


def test_a_change_that_a_later_one_undid_is_not_listed():
    project(**{"measure.sh": SUM, "other.txt": "0\n"})
    agent = measuring("echo 5 > other.txt", "echo 0 > other.txt; echo 20 > value.txt")
    changes = result(*improving(agent=agent, nodes=2))["changes"]
    assert [(change["id"], change["share"]) for change in changes] == [(2, 1)]


def test_a_conflict_keeps_the_clean_files_through_a_miss_and_lists_only_what_it_took(serve):
    project(**{"measure.sh": SUM, "other.txt": "0\n"})
    rival = [setting(18), setting(5, "other.txt"), finish()]
    server = conversing(serve, [setting(30), finish()], rival, [setting(1), setting(31)])
    outcome = result(*command(server, "--target", 36, nodes=20))
    assert shape(outcome)[3:] == [(1, 6), (1, 36)]
    assert tree_of(outcome)[5].also == 3
    shares = {change["id"]: round(26 * change["share"]) for change in outcome["changes"]}
    assert shares == {1: 20, 3: 5, 5: 1}
