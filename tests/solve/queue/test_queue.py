"""`solve --tasks`, by the real command."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from scripted import error, prompt_of
from support import checkout_state, cli, git, refusal, repository, result, started, until, write

# It logs the task's word, and puts that word into the task's own file, unless the word is "never".
AGENT = (
    'word=$(grep -o "say-[a-z]*" "$BRANCHWISE_PROMPT_FILE" | head -1 | cut -c5-);'
    " echo $word >> {log}; {more}; echo $word $(wc -l < {log}) > $word.txt"
)


def instance(word, **more):
    check = f"grep -q {'impossible' if word == 'never' else word} {word}.txt"
    return {"instance_id": word, "problem_statement": f"Please say-{word}.", "check": check} | more


def queue(*instances, more=":", name="../tasks.jsonl"):
    """Write the tasks, and return the command. Each check fails at first, on an empty file."""
    if not Path(".git").exists():
        repository({f"{each['instance_id']}.txt": "\n" for each in instances})
    write({name: "\n".join(map(json.dumps, instances))})
    agent = AGENT.format(log=os.path.abspath("../log"), more=more)
    flags = ["--agent-command", agent, "--allow-write", os.path.abspath("..")]
    return ["solve", "--tasks", name, "--edit", "*.txt", *flags]


def attempts():
    return Path("../log").read_text().split() if Path("../log").exists() else []


def statuses(outcome):
    return {task["id"]: task["status"] for task in outcome["tasks"]}


def test_tasks_share_a_budget_and_a_bad_one_stops_no_other():
    lost = instance("lost", base_commit="0" * 40)
    command = queue(instance("never"), lost, instance("one"), instance("two"))
    before = checkout_state()
    outcome = result(*command, "--budget-nodes", 4, "--out", "../out.jsonl", code=1)
    assert attempts() == ["never", "one", "two", "never"]
    assert statuses(outcome) == {
        "never": "unsolved", "lost": "failed", "one": "solved", "two": "solved",
    }  # fmt: skip
    assert (outcome["stop_reason"], outcome["nodes"]) == ("budget_nodes", 4)
    assert outcome["usage"]["calls"] == 4
    assert "lacks the commit" in outcome["tasks"][1]["error"]
    assert checkout_state() == before

    rows = list(map(json.loads, Path("../out.jsonl").read_text().splitlines()))
    assert [(row["instance_id"], row["status"]) for row in rows] == list(statuses(outcome).items())
    subprocess.run(["git", "apply", "--check"], input=rows[2]["model_patch"], text=True, check=True)

    shown = cli("show").stdout
    assert "Partly solved. Of 4 tasks: 1 unsolved, 1 failed, 2 solved." in shown
    assert "4 of 4 attempts" in shown
    assert "--budget-nodes 8" in shown
    assert "Resume the queue" in refusal("resume", outcome["tasks"][0]["run_dir"])
    cli("resume", "--budget-nodes", 5, code=1)
    assert attempts()[4:] == ["never"]
    assert "Kept: " in cli("clean").stdout


def test_every_task_starts_from_the_files_as_they_were_at_first():
    command = queue(instance("one"), instance("two"), name="tasks.jsonl")
    write({"draft.txt": "mine\n"})
    assert statuses(result(*command, "--budget-nodes", 1, code=1))["two"] == "not_started"
    write({"draft.txt": "later\n"})
    outcome = result("resume", "--budget-nodes", 2)
    commit = outcome["tasks"][1]["best"]["commit"]
    assert (outcome["status"], git("show", f"{commit}:draft.txt")) == ("solved", "mine")
    assert "tasks.jsonl" not in git("ls-tree", commit)


def test_the_answers_reach_no_agent_and_no_journal():
    repository({"one.txt": "\n"})
    base = git("rev-parse", "HEAD")
    write({"one.txt": "the TRUE fix\n"})
    git("commit", "-qam", "The TRUE fix")
    task = instance("one", base_commit=base, patch="TRUE", test_patch="TRUE", hints_text="TRUE")
    look = "cat $BRANCHWISE_PROMPT_FILE *; git cat-file --batch-all-objects --batch"
    command = queue(task, more=f"({look}) > {os.path.abspath('../seen')}", name="tasks.jsonl")
    outcome = result(*command)
    seen = [Path("../seen"), *Path(outcome["run_dir"]).rglob("journal.jsonl")]
    assert base.encode() in seen[0].read_bytes()
    assert not [path for path in seen if b"TRUE" in path.read_bytes()]


def test_what_holds_for_all_tasks_is_said_once():
    repository({"one.txt": "\n", "two.txt": "\n"})
    first = git("rev-parse", "HEAD")
    write({"tests/test_later.py": ""})
    git("add", ".")
    git("commit", "-qm", "Add a test")
    said = cli(*queue(instance("one", base_commit=first), instance("two"))).stderr
    assert [said.count(text) for text in ("Protected:", "Sandbox:", "outside agent's")] == [1, 1, 1]


def test_answers_that_are_committed_in_the_project_are_refused():
    command = queue(instance("one", patch="TRUE"), name="tasks.jsonl")
    git("add", "tasks.jsonl")
    assert "Move it out of the repository" in refusal(*command)
    assert "would replace" in refusal(*command, "--out", "tasks.jsonl")
    assert "takes the place of a task" in refusal(*command, "Fix it.")
    assert (attempts(), result("runs")["runs"]) == ([], [])


@pytest.mark.slow
def test_a_kill_repeats_only_the_attempt_under_way():
    wait = f"[ $word != two ] || [ -e {os.path.abspath('../go')} ] || sleep 600"
    command = queue(instance("one"), instance("two"), instance("three"), more=wait)
    with started(*command, "--budget-nodes", 3) as process:
        until(lambda: "two" in attempts())
        assert statuses(result("show")) == {
            "one": "solved", "two": "running", "three": "not_started",
        }  # fmt: skip
        process.kill()
    write({"../go": "", "../tasks.jsonl": ""})
    outcome = result("resume")
    assert (outcome["status"], outcome["nodes"]) == ("solved", 3)
    assert attempts() == ["one", "two", "two", "three"]


@pytest.mark.slow
def test_advice_reaches_the_tasks():
    prompts, go = os.path.abspath("../prompts"), os.path.abspath("../go")
    more = f"cat $BRANCHWISE_PROMPT_FILE >> {prompts}; [ $word != two ] || [ -e {go} ] || sleep 600"
    with started(*queue(instance("one"), instance("two"), more=more), "--json") as process:
        until(lambda: "two" in attempts())
        cli("steer", "--stop")
        outcome = json.loads(process.communicate()[0])
    assert (outcome["stop_reason"], process.returncode) == ("stopped", 1)
    write({go: "", prompts: ""})
    assert "--task" in refusal("steer", "--reject", "Too short.")
    cli("steer", "--task", "one", "--reject", "Too short.")
    cli("steer", "--hint", "Be brief.")
    assert statuses(result("show"))["one"] == "unsolved"
    outcome = result("resume")
    assert [task["best"]["id"] for task in outcome["tasks"]] == [2, 1]
    assert all(text in Path(prompts).read_text() for text in ("Too short.", "Be brief."))


@pytest.mark.slow
def test_an_outage_ends_the_queue_and_fails_no_task_for_good(serve):
    is_down = [True]

    def script(body):
        word = prompt_of(body).partition("say-")[2].partition(".")[0]
        return error(503, "Busy.") if is_down[0] else f"{word}.txt\n```\n{word}\n```"

    words, server = ["one", "two", "three", "four"], serve(script)
    command = queue(*map(instance, words))[:5]
    outcome = result(*command, *server.flags, "--retry-time", 0.1, "--budget-usd", 1, code=3)
    assert (outcome["status"], statuses(outcome)["four"]) == ("failed", "not_started")
    is_down[0] = False
    outcome = result("resume")
    assert statuses(outcome) == dict.fromkeys(words, "solved")
    bill = sum(read + 2 * written for read, written in server.served) / 1e6
    assert outcome["usage"]["usd"] == pytest.approx(bill)
