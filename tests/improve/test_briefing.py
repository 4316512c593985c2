"""What agents and idea prompts are told, and what a node then says of itself."""

import json
from pathlib import Path

import pytest
from projects import ADD_ONE, improving, in_steps, project, strategy, unsuspicious
from scripted import calling, prompt_of, talking
from support import git, refusal, result, tree_of, write

from branchwise.repo import summaries

MEASURE = """# counts widgets
echo '{"score": '$(cat value.txt)', "memory": 7, "cases": {"small": 3, "large": 44}}'
"""


def recording(agent=ADD_ONE):
    return f'(cat "$BRANCHWISE_PROMPT_FILE"; echo @@) >> {Path("../prompts").resolve()}; {agent}'


def prompts():
    return Path("../prompts").read_text().split("@@\n")[:-1]


def editing(said):
    return talking(calling("write", path="value.txt", text="11\n"), said)


def ideas_or_edits(body):
    schema = body.get("response_format", {}).get("json_schema", {}).get("schema", {})
    if ids := schema.get("properties", {}).get("ids"):
        return json.dumps({"ids": ids["items"]["enum"][:1]})
    if "ideas" in schema.get("properties", {}):
        return json.dumps({"ideas": ["Double the value.", "Triple it, carefully."]})
    return unsuspicious(editing("Wrote 11 there."))(body)


@pytest.mark.parametrize("kind", ["adaptive", "llm_tree_search", "linear_search"])
def test_every_prompt_shows_the_measurement_and_never_the_holdout(kind, serve):
    secret = {"secret.sh": "echo score: $(cat value.txt)\n"}
    project(**secret, **{"measure.sh": f"# or: sh secret.sh\n{MEASURE}"})
    server = serve(ideas_or_edits)
    flags = ["--holdout", "sh secret.sh", "--require", "memory<=9", "--metric-name", "score"]
    flags += ["--profile", "echo hot spot at $(cat value.txt)", "--hint", "Mind the gap."]
    flags += ["--edit", "value.txt"]
    result(*improving(*flags, *server.flags, "--strategy", kind, agent=None))
    for prompt in server.prompts[:-1]:
        for part in ("counts widgets", '"score": 10', "large = 44", "memory = 7", "hot spot at 10"):
            assert part in prompt
        assert "memory<=9" in prompt
        assert "Mind the gap." in prompt
        assert "Profile the metric" not in prompt
    assert "secret" not in json.dumps(server.requests)


def test_an_agent_is_told_the_unit_and_to_profile_and_sees_scripts_behind_make():
    files = {
        "Makefile": "bench:\n\t@sh measure.sh\n",
        "measure.sh": "echo t: $(cat value.txt) ms #x1",
    }
    project(**files)
    flags = ["--protect", "measure.sh", "--metric-name", "t"]
    result(*improving(*flags, agent=recording(), metric="make -s bench"))
    for part in ("scored 10 ms", "@sh measure.sh", "#x1", "Profile the metric before you edit"):
        assert part in prompts()[0]


def test_a_makefile_that_also_defines_the_holdout_is_not_shown():
    project(Makefile="bench:\n\t@cat value.txt\nother:\n\t@cat value.txt # unseen\n")
    result(*improving("--holdout", "make -s other", agent=recording(), metric="make -s bench"))
    assert "unseen" not in prompts()[0]


def test_each_parent_is_profiled_once_through_a_resume(tmp_path):
    project()
    flags = [
        "--profile",
        f"cat value.txt | tee -a {tmp_path}/profiled",
        "--strategy",
        "linear_search",
    ]
    agent = recording(in_steps(ADD_ONE, "echo 1 > value.txt", "echo 2 > value.txt", ADD_ONE))
    result(*improving(*flags, agent=agent, nodes=3))
    result("resume", "--budget-nodes", 4)
    assert (tmp_path / "profiled").read_text().split() == ["10", "11"]
    assert "A profile of this code:\n```\n11\n```" in prompts()[3]


def test_a_broken_profile_is_refused_before_anything_is_spent():
    project()
    assert "Fix --profile" in refusal(
        *improving("--profile", "no-such-profiler", agent=recording())
    )
    assert not Path("../prompts").exists()


def test_the_default_asks_for_no_ideas_unless_a_model_is_named_for_them(serve):
    project()
    server = serve(ideas_or_edits)
    result(*improving(*server.flags, agent=None))
    assert not any('"ideas"' in prompt for prompt in server.prompts)
    named = strategy("adaptive", idea_generation_model="scripted")
    outcome = result(*improving(*named, *server.flags))
    assert tree_of(outcome)[1].state["idea"] == "Double the value."


def test_parameters_without_a_type_mean_the_tree_strategy(serve):
    project()
    write({"../config.yaml": "search_strategy: {params: {node_expansion_limit: 1}}"})
    server = serve(ideas_or_edits)
    outcome = result(*improving("--config", "../config.yaml", *server.flags, nodes=4))
    tried = [node.data.get("asked") for node in tree_of(outcome).nodes[1:]]
    assert tried == ["Double the value.", "Triple it, carefully.", None, None], "an idea came twice"


def test_a_repair_that_changes_course_describes_the_node_and_its_commit(serve):
    project()

    def script(body):
        if "The last try failed" not in prompt_of(body):
            return talking(calling("write", path="value.txt", text="500\n"), "Went to 500.")(body)
        assert "+500" in prompt_of(body)
        return editing("I've raised the value to 11, within the limit. That is all.")(body)

    flags = ["--check", "sh tests/test_value.sh", *serve(script).flags]
    node = tree_of(result(*improving(*flags, agent=None)))[1]
    assert node.state["idea"].startswith("I've raised the value to 11")
    subjects = git("log", "--format=%s", f"main..{node.state['branch']}").split("\n")
    assert subjects == ["Raised the value to 11, within the limit", "Went to 500"]


def test_a_silent_agents_commit_names_what_it_changed():
    project(**{"code.py": "def one():\n    return 1\n\n\ndef two():\n    return 2\n"})
    outcome = result(*improving(agent=f"{ADD_ONE}; sed -i s/2/3/ code.py; echo ok"))
    subject = git("log", "-1", "--format=%s", tree_of(outcome)[1].state["branch"])
    assert subject == tree_of(outcome)[1].state["idea"] == "Change two in code.py, and value.txt"


@pytest.mark.parametrize(
    ("said", "subject"),
    [
        (
            "Done. I cached the regex, e.g. in lexer.py. Tests pass.",
            "Cached the regex, e.g. in lexer.py",
        ),
        ("## Summary\n\n- **Inlined** the hot loop\n- More", "Inlined the hot loop"),
        ("parse_all now skips \x1b[31mblank lines", "parse_all now skips blank lines"),
        ("word " * 40, "Word" + " word" * 13 + "…"),
    ],
)
def test_a_subject_is_the_first_sentence(said, subject):
    assert summaries.subject(said) == subject


def test_a_reply_without_tools_has_an_account_beside_its_edit(serve):
    project()
    block = "value.txt\n```\n<<<<<<< SEARCH\n10\n=======\n12\n>>>>>>> REPLACE\n```"
    outcome = result(*improving(*serve(f"Add two to it.\n\n{block}").flags, agent=None))
    assert tree_of(outcome)[1].state["idea"] == "Add two to it."


@pytest.mark.slow
def test_the_digest_tells_of_gains_and_failures_and_stays_bounded():
    project()
    first = (
        f"{ADD_ONE}; echo Added one to the value",
        "echo x > value.txt; echo Tried a letter there",
    )
    losses = (f"echo -{n} > value.txt; echo Went down to minus {n}" for n in range(10, 26))
    agent = recording(in_steps(*first, *losses))
    result(*improving(*strategy("linear_search", code_debug_tries=0), agent=agent, nodes=18))
    last = prompts()[-1]
    assert "Added one to the value: `11` (10 → 11, +10.0%)" in last
    assert "Tried a letter there: `x` (failed: The metric gave no score" in last
    assert "minus 24" in last
    assert abs(len(last) - len(prompts()[10])) < 10


def test_agents_beside_each_other_are_sent_different_ways():
    project()
    ways = Path("../ways").resolve()
    wait = f"until test $(wc -l < {ways}) = 2; do sleep .02; done"
    agent = f'grep -o "take number ." "$BRANCHWISE_PROMPT_FILE" >> {ways}; {wait}; {ADD_ONE}'
    result(*improving("--workers", 3, agent=agent, nodes=3))
    assert sorted(Path("../ways").read_text().splitlines()) == ["take number 2", "take number 3"]


@pytest.mark.parametrize("workers", [1, 3])
def test_the_same_files_are_measured_once(workers, tmp_path):
    project()
    flags = ["--check", f"cat value.txt >> {tmp_path}/checked", "--workers", workers]
    flags += ["--edit", "value.txt"]
    agent = "echo 5 > value.txt"
    write({"../config.yaml": "search_strategy: {params: {exploration_budget_percent: 0}}"})
    outcome = result(*improving(*flags, "--config", "../config.yaml", agent=agent, nodes=3), code=1)
    result("resume", "--budget-nodes", 4, code=1)
    assert (tmp_path / "checked").read_text().split().count("5") == 1
    assert [(n.score, n.duplicate_of) for n in tree_of(outcome).nodes[1:]] == [
        (5, None),
        *[(5, 1)] * 3,
    ]


def test_an_agent_that_looks_and_declines_is_not_asked_again(serve):
    project(**{"large.py": "x = 1\n" * 2000})
    looking = talking(calling("read", path="value.txt"), "Nothing is left to gain.")
    server = serve(lambda body: looking(body) if len(server.requests) < 3 else "Still nothing.")
    outcome = result(*improving(*server.flags, agent=None, nodes=2), code=1)
    assert len(server.requests) == 3
    assert "Still nothing." in tree_of(outcome)[2].error
