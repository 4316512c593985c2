"""Two wins become one experiment."""

from pathlib import Path

import pytest
from projects import improving
from support import cli, git, repository, result, started, tree_of, until, write

from branchwise.engine.tasks import block_on
from branchwise.repo.git.merging import merge
from branchwise.repo.git.repository import Repository

SUM = "cat a é\\ b c | awk '{ sum += $1 } END { print sum }'"
TREE = ["--strategy", "llm_tree_search"]


def parts(**more):
    repository({"a": "100\n", "é b": "100\n", "c": "100\n", "measure.sh": SUM} | more)


def side_by_side(*edits, later="true"):
    """An agent whose first runs all start from the baseline, each with one of these edits."""
    world = Path("..").resolve()
    first = [f"if mkdir {world}/{n} 2>&-; then {edit}; exit; fi" for n, edit in enumerate(edits)]
    wait = f"until test $(wc -l < {world}/runs) -ge {len(edits)}; do sleep .02; done"
    last = f'cp "$BRANCHWISE_PROMPT_FILE" {world}/prompt; {later}'
    return "; ".join([f"echo >> {world}/runs", wait, *first, last])


def agent_runs():
    return len(Path("../runs").read_text())


def two_then_more(*edits, flags=(), more=1, later="true", code=0):
    """The tree after these experiments, and then after `more` of them with one worker."""
    agent, count = side_by_side(*edits, later=later), len(edits)
    result(*improving(*flags, "--workers", count, agent=agent, nodes=count), code=None)
    return result("resume", "--workers", 1, "--budget-nodes", count + more, code=code)


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], TREE], ids=["adaptive", "tree"])
def test_two_wins_are_merged_at_no_cost_and_then_built_on(flags):
    parts()
    edits = "echo 110 > a; echo Raised a by ten", "echo 105 > 'é b'; echo Raised b by five"
    outcome = two_then_more(*edits, flags=flags, more=0)
    merged = result("show")["tree"][3]
    assert {merged["parent"], merged["also"]} == {1, 2}
    assert (outcome["best"]["id"], outcome["best"]["score"], agent_runs()) == (3, 315, 2)
    parents, subject = git("log", "-1", "--format=%P%n%s", outcome["best"]["branch"]).split("\n")
    assert set(parents.split()) == {tree_of(outcome)[n].state["commit"] for n in (1, 2)}
    assert subject == "Merge: Raised b by five"
    assert all(said in cli("show").stdout.partition("Stopped")[0] for said in ("by ten", "by five"))
    result("resume", "--budget-nodes", 8)
    assert any(node.parent.id == 3 for node in tree_of(outcome).nodes[4:])
    assert sum(node.also is not None for node in tree_of(outcome)) == 1


def test_a_clean_merge_is_made_when_no_call_can_be_paid_for():
    parts()
    agent = side_by_side("echo 110 > a", "echo 105 > c")
    outcome = result(*improving("--workers", 2, "--budget-calls", 2, agent=agent, nodes=None))
    assert (outcome["best"]["score"], outcome["stop_reason"]) == (315, "budget_calls")
    assert (outcome["nodes"], outcome["finishing"]) == (3, [])


def test_three_wins_take_two_merges():
    parts()
    outcome = two_then_more("echo 110 > a", "echo 105 > 'é b'", "echo 101 > c", more=0)
    assert (outcome["best"]["score"], agent_runs()) == (316, 3)


def test_the_linear_strategy_does_not_merge():
    parts()
    agent = "echo $(( $(cat a) + 1 )) > a"
    outcome = result(*improving("--strategy", "linear_search", agent=agent, nodes=3))
    assert [(node.score, node.also) for node in tree_of(outcome)][1:] == [
        (301, None), (302, None), (303, None)
    ]  # fmt: skip


def test_a_merge_that_fails_costs_no_call_and_is_not_tried_again():
    parts()
    flags = ["--check", "test $(cat a) = 100 -o $(cat c) = 100", "--protect", "measure.sh"]
    later = "echo $(( $(cat 'é b') + 1 )) > 'é b'"
    outcome = two_then_more(
        "echo 110 > a", "echo 105 > c", flags=[*flags, *TREE], more=3, later=later
    )
    merges = [node for node in tree_of(outcome) if node.also]
    assert merges[0].id == 3
    assert "check" in merges[0].error
    assert sum(node.also == merges[0].also for node in merges) == 1
    assert agent_runs() == 5 - sum(node.id not in outcome["finishing"] for node in merges)


def test_a_conflict_of_two_real_wins_goes_to_the_agent():
    parts()
    edits = "echo 130 > a", "echo 110 > a; echo 110 > c"
    outcome = two_then_more(*edits, later="echo 140 > a; echo Added both gains up")
    node = tree_of(outcome)[3]
    assert (node.score, node.state["idea"]) == (350, "Added both gains up")
    assert node.also in (1, 2)
    assert "-100\n+110" in Path("../prompt").read_text()


def test_a_conflict_with_a_trifle_is_not_paid_for():
    parts()
    outcome = two_then_more("echo 190 > a", "echo 101 > a", later="echo 0 > c")
    assert not any(node.also for node in tree_of(outcome))


def test_a_node_that_is_best_at_one_case_is_merged_too():
    cases = '{\\"x\\": $(cat a), \\"y\\": $(cat c)}'
    parts(**{"measure.sh": f'echo "{{\\"score\\": $({SUM}), \\"cases\\": {cases}}}"'})
    flags = ["--metric-name", "score"]
    outcome = two_then_more("echo 120 > a", "echo 105 > c; echo 90 > 'é b'", flags=flags)
    assert tree_of(outcome)[3].cases == {"x": 120, "y": 105}


def test_a_merge_that_is_killed_is_finished_by_the_resume(tmp_path):
    parts()
    stall = f"test $({SUM}) != 315 || ! mkdir {tmp_path}/held || sleep 600"
    agent = side_by_side("echo 110 > a", "echo 105 > c")
    flags = ["--workers", 2, "--budget-calls", 2, "--check", stall, "--protect", "measure.sh"]
    with started(*improving(*flags, agent=agent, nodes=None)) as process:
        until((tmp_path / "held").exists)
        process.kill()
    git("gc", "-q", "--prune=now")
    outcome = result("resume")
    assert (outcome["nodes"], outcome["best"]["score"], agent_runs()) == (3, 315, 2)


def committed(files, start, gone=()):
    git("checkout", "-q", "--detach", start)
    for path in gone:
        git("rm", "-qr", path)
    write(files)
    git("add", ".")
    git("commit", "-qm", "next")
    return git("rev-parse", "HEAD")


@pytest.mark.parametrize("autocrlf", ["false", "true", "input"])
def test_trees_are_merged_byte_for_byte(autocrlf):
    lines = b"\xef\xbb\xbf1\r\n2\r\n3\xff\r\n4\r\n5"
    repository({"-a b": lines, "binary": b"\0a", "gone": "1\n", "dir/x": "1\n", "both": "1\n"})
    ours = committed(
        {"-a b": lines.replace(b"1", b"one"), "binary": b"\0b", "new": "a"}, "main", ["gone"]
    )
    files = {"-a b": lines.replace(b"5", b"five"), "binary": b"\0c", "gone": "2\n", "new": "b"}
    theirs = committed(files | {"dir": "a file\n"}, "main", ["dir", "both"])
    git("config", "core.autocrlf", autocrlf)

    async def merged():
        return await merge(await Repository.find(Path()), "main", ours, theirs)

    tree, conflicts = block_on(merged())
    assert conflicts == ["binary", "gone", "new"]
    git("-c", "core.autocrlf=false", "read-tree", "--reset", "-u", tree)
    found = {p.name: p.read_bytes() for p in Path().iterdir() if p.name != ".git"}
    both = lines.replace(b"1", b"one").replace(b"5", b"five")
    assert found == {"-a b": both, "binary": b"\0b", "new": b"a", "dir": b"a file\n"}


TEXT = "".join(f"line {number}\n" for number in range(20))
FIRST, LAST = TEXT.replace("line 0", "first"), TEXT.replace("line 19", "last")


def merge_of(ours, theirs):
    """Merge two changes of src/a, each of which is its new files and its deleted ones."""
    repository({"src/a": TEXT})
    commits = [committed(files, "main", gone) for files, gone in (ours, theirs)]

    async def merged():
        return await merge(await Repository.find(Path()), git("rev-parse", "main"), *commits)

    tree, conflicts = block_on(merged())
    paths = git("ls-tree", "-r", "--name-only", tree).split()
    return {path: git("show", f"{tree}:{path}") + "\n" for path in paths}, conflicts


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("other", [({"src/a": LAST}, []), ({"b": LAST}, ["src/a"])])
def test_an_edit_follows_a_renamed_file(other, order):
    sides = [({"b": FIRST}, ["src/a"]), other][::order]
    assert merge_of(*sides) == ({"b": FIRST.replace("line 19", "last")}, [])


@pytest.mark.parametrize(
    ("theirs", "conflicts"),
    [
        (({"c": TEXT}, ["src/a"]), ["b", "c"]),
        (({}, ["src/a"]), ["b"]),
        (({"src/a": TEXT.replace("line 0", "other")}, []), ["b"]),
        (({"src/a": LAST, "b": "another file\n"}, []), ["b", "src/a"]),
    ],
    ids=["another name", "a deletion", "the same line", "the name is taken"],
)
def test_a_rename_that_cannot_be_followed_is_a_conflict(theirs, conflicts):
    assert merge_of(({"b": FIRST}, ["src/a"]), theirs) == ({"b": FIRST}, conflicts)


def test_a_new_file_in_a_folder_that_has_moved_is_a_conflict():
    theirs = {"src/a": LAST, "src/helper": "new\n"}, []
    assert merge_of(({"lib/a": TEXT}, ["src/a"]), theirs) == ({"lib/a": LAST}, ["src/helper"])


def test_the_agent_sees_a_conflict_under_the_new_name():
    parts(a=f"100\n{TEXT}", **{"measure.sh": "cat a* c | awk '{ sum += $1 } END { print sum }'"})
    edits = "mv a a2; sed -i s/100/130/ a2; echo Moved it to a2", "sed -i s/100/110/ a c"
    two_then_more(*edits, later="sed -i s/130/140/ a2")
    assert "+++ b/a2\n@@ -1,4 +1,4 @@\n-100\n+110" in Path("../prompt").read_text()
