"""The built-in agent against a scripted server, and tries to mend an experiment."""

import pytest
from projects import improving, project, strategy
from scripted import prompt_of
from support import git, in_turn, result, tree_of


def edit(old, new, path="value.txt"):
    return f"{path}\n<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE"


def builtin(serve, *replies, idea="Raise it."):
    editor = in_turn(*replies)
    return serve(lambda body: editor(body) if "Make this change" in prompt_of(body) else idea)


@pytest.mark.slow
def test_the_model_hears_which_block_failed_and_then_the_checks_error(serve):
    project()
    server = builtin(serve, edit("nine", 11), edit(10, 100), edit(100, 99))
    flags = [
        *server.flags,
        "--strategy",
        "linear_search",
        "--check",
        "echo too high; sh tests/test_value.sh",
    ]
    outcome = result(*improving(*flags, agent=None))
    assert "Block 1, for value.txt, whose SEARCH begins `nine`" in server.prompts[2]
    assert "too high" in server.prompts[3]
    assert (outcome["best"]["score"], outcome["usage"]["calls"]) == (99, 5)
    assert git("log", "--format=%s", outcome["best"]["branch"], "-1") == "Change value.txt"


def test_it_picks_the_files_that_matter_from_a_large_repository(serve):
    filler = {f"pkg/module_{n}.py": f"def helper_{n}(): pass\n" * 200 for n in range(300)}
    large = "\n".join(f"line_{n} = {n}" for n in range(20_000)).replace(
        "line_15000", "shipping_rate"
    )
    project(**filler, **{"pkg/z_rates.py": large})
    server = builtin(
        serve,
        edit("shipping_rate = 15000", "shipping_rate = 1", "pkg/z_rates.py"),
        idea="Lower shipping_rate.",
    )
    metric = "grep -r ^shipping pkg | cut -d= -f2"
    assert (
        result(
            *improving(
                *server.flags,
                "--strategy",
                "linear_search",
                agent=None,
                metric=metric,
                direction="--minimize",
            )
        )["best"]["score"]
        == 1
    )
    assert "pkg/z_rates.py:15001: shipping_rate = 15000" in server.prompts[1]
    assert max(map(len, server.prompts)) < 60_000


def test_the_budget_covers_ideas_edits_and_debugging(serve):
    project()
    server = builtin(serve, "I cannot.")
    outcome = result(*improving(*server.flags, "--budget-calls", 7, agent=None, nodes=None), code=1)
    assert (outcome["stop_reason"], len(server.requests)) == ("budget_calls", 7)


@pytest.mark.parametrize("kind", ["linear_search", "llm_tree_search", "adaptive"])
def test_code_debug_tries(kind, tmp_path):
    project()
    spoil = f"wc -c < {tmp_path}/prompts | tr 0-9 a-j > value.txt"  # differently each time
    agent = f"cat $BRANCHWISE_PROMPT_FILE >> {tmp_path}/prompts; {spoil}"
    outcome = result(*improving(*strategy(kind, code_debug_tries=2), agent=agent), code=1)
    prompts = (tmp_path / "prompts").read_text()
    assert (
        prompts.count("Goal:"),
        prompts.count("gave no score"),
        tree_of(outcome)[1].data["tries"],
    ) == (3, 2, 3)
