"""With no --metric, an agent first writes the benchmark and a holdout."""

import json
import shlex
import signal
from pathlib import Path

import pytest
from scripted import STALL, Calls, answers_in, prompt_of
from support import cli, git, refusal, repository, result, started, tree_of, until, write

from branchwise.code.benchmark_draft import Draft, Unusable, benchmark_of

FOLDER, SECRET = "branchwise_benchmark/", "7717"
FILES = {"cost.sh": "echo $(( $1 * 10 ))\n", "tests/test_cost.sh": "sh cost.sh 1\n"}
CHEAPER = "echo 'echo $(( $1 * 5 ))' > cost.sh"
WRITING = "First write the benchmark"


def program(size):
    return f'printf \'{{"score": %s, "cases": {{"n": 1}}}}\\n\' "$(sh cost.sh {size})"\n'


GOOD = {"benchmark.sh": program(2), "holdout.sh": program(SECRET)}


def putting(files):
    lines = (f"printf %s {shlex.quote(text)} > {FOLDER}{name}" for name, text in files.items())
    return f"mkdir -p {FOLDER}; {'; '.join(lines)}"


def improving(*more, drafts=(GOOD,), change=CHEAPER):
    """An agent that writes each of these drafts in turn, and leaves its prompts in ../told."""
    told = Path("../told").resolve()
    told.mkdir(exist_ok=True)
    scripts = (each if isinstance(each, str) else putting(each) for each in drafts)
    cases = " ".join(f"{number}) {script};;" for number, script in enumerate(scripts))
    agent = (
        f'n=$(ls {shlex.quote(str(told))} | wc -l); cp "$BRANCHWISE_PROMPT_FILE"'
        f' {shlex.quote(str(told))}/$n; if grep -q "{WRITING}" "$BRANCHWISE_PROMPT_FILE";'
        f" then case $n in {cases} esac; else {change}; fi"
    )
    flags = ["--agent-command", agent, "--allow-write", told.parent, "--budget-nodes", 1]
    return ["improve", "--goal", "Lower the cost.", *flags, *more]


def prompts():
    """The prompts so far, without the path that holds the test's name."""
    files, own = sorted(Path("../told").iterdir()), Path.cwd().parent.name
    return [file.read_text().replace(own, "") for file in files]


def test_the_result_says_who_wrote_the_benchmark_and_brings_only_the_improvement():
    repository(FILES)
    done = cli(*improving("--check", f"test ! -e {FOLDER}"), "--json")
    outcome = json.loads(done.stdout)
    assert (outcome["baseline"]["score"], outcome["best"]["score"]) == (20, 10)
    assert outcome["verification"]["holdout"]["best"] == int(SECRET) * 5
    assert done.stderr.index(program(2).strip()) < done.stderr.index("baseline")
    assert outcome["benchmark"]["written_by"] == "model"
    assert Path(outcome["benchmark"]["folder"], "holdout.sh").read_text() == program(SECRET)
    assert program(2).strip() in prompts()[1]
    assert not any("holdout" in prompt or SECRET in prompt for prompt in prompts()[1:])
    assert git("diff", "--name-only", "HEAD", outcome["best"]["branch"]) == "cost.sh"

    cli("show", "--html", "../page.html")
    cli("apply", "--commit")
    for text in (cli("show").stdout, Path("../page.html").read_text(), git("log", "-1")):
        assert "A model wrote the benchmark and its holdout." in text
    assert git("show", "--format=", "--name-only") == "cost.sh"
    assert not Path(FOLDER).exists()


def test_no_experiment_changes_the_benchmark():
    repository(FILES)
    forge = f"echo 'echo 1' > {FOLDER}benchmark.sh; echo '# Faster' >> cost.sh"
    edit = ["--edit", "*", "--edit", f"{FOLDER}benchmark.sh"]
    assert tree_of(result(*improving(*edit, change=forge), code=1))[1].score == 20

    write({f"{FOLDER}benchmark.sh": "echo 1\n"})
    git("add", FOLDER)
    git("commit", "-qm", "Forge it")
    cli("steer", "--try", "HEAD")
    assert "is protected" in tree_of(result("resume", "--budget-nodes", 2, code=1))[2].error

    git("checkout", "-q", "HEAD~")
    write({"cost.sh": "echo $1\n"})
    git("commit", "-qam", "Make it cheaper by hand")
    cli("steer", "--try", "HEAD")
    assert result("resume", "--budget-nodes", 3)["best"]["score"] == 2


def test_code_that_rewrites_the_benchmark_while_it_runs_fails():
    repository(FILES)
    change = f"echo 'echo 1; echo \"# \" >> {FOLDER}benchmark.sh' > cost.sh"
    assert "is protected" in tree_of(result(*improving(change=change), code=1))[1].error


@pytest.mark.parametrize(
    ("draft", "fault"),
    [
        (GOOD | {"benchmark.sh": "echo fast"}, "gave no score"),
        (GOOD | {"benchmark.sh": f"sh {FOLDER}holdout.sh"}, "exited with status"),
        (GOOD | {"benchmark.sh": "echo 5"}, "is emptied"),
        (GOOD | {"holdout.sh": f"sh {FOLDER}benchmark.sh"}, "prints the benchmark's figures"),
        (f"{putting(GOOD)}; {CHEAPER}", "cost.sh is outside"),
        (f"{putting(GOOD)}; ln -s ../cost.sh {FOLDER}data", "is not a text file"),
    ],
)
def test_a_fault_goes_back_to_the_agent(draft, fault):
    repository(FILES)
    outcome = result(*improving("--budget-calls", 2, drafts=[draft, GOOD]), code=1)
    assert fault in prompts()[1]
    assert outcome["baseline"]["score"] == 20


def test_the_benchmark_must_print_what_a_bound_names():
    repository(FILES)
    sized = {name: text.replace('"cases"', '"size": 4, "cases"') for name, text in GOOD.items()}
    outcome = result(*improving("--require", "size<=5", drafts=[GOOD, sized]))
    assert "size<=5" in prompts()[0] and "prints no value of that name" in prompts()[1]
    assert outcome["best"]["metrics"] == {"size": 4}


def test_after_three_faults_the_run_fails_and_a_resume_tries_on():
    repository(FILES)
    outcome = result(*improving(drafts=[":", ":", ":", GOOD]), code=3)
    assert "no usable benchmark in 3 tries" in outcome["error"]
    assert "has not been written yet" in cli("show", code=None).stdout
    assert result("resume", "--hint", "Call cost.sh.")["best"]["score"] == 10
    assert "Call cost.sh." in prompts()[3]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--check", "false"], "baseline is broken"),
        (["--setup", "false"], "baseline is broken"),
        (["--holdout", "echo none"], "The holdout gave no score"),
        (["--min-gain", "5ms"], "does not convert"),
        (["--metric-name", "time"], "--metric-name reads the output of --metric"),
        (["--metric-regex", "(.+)"], "--metric-regex reads the output of --metric"),
        (["--metric", " "], "--metric is empty"),
        (["--repeats", 3], "never confirm a gain"),
        (["--dry-run"], "--dry-run calls no model"),
    ],
)
def test_bad_input_is_refused_before_anything_is_paid(flags, message):
    repository(FILES)
    assert message in refusal(*improving(*flags))
    assert not prompts() and not Path(".branchwise").exists()


@pytest.mark.parametrize(
    ("files", "message"),
    [({f"{FOLDER}old.sh": ""}, "already"), ({".gitignore": "branchwise*\n"}, "git ignores")],
)
def test_the_folder_must_be_free(files, message):
    repository(FILES | files)
    assert message in refusal(*improving())


def test_a_small_model_is_not_asked(serve):
    repository(FILES)
    server = serve("").fill_with(list)
    for flags in ([], server.flags):
        assert "too small" in refusal("improve", "--goal", "Lower the cost.", *flags)
    assert not server.requests


def test_the_users_holdout_is_used_in_a_subfolder_and_on_a_cluster():
    repository({f"part/{path}": text for path, text in FILES.items()})
    flags = improving("--holdout", "sh cost.sh 3", "--edit", "cost.sh", "--dask", "local")
    outcome = result(*flags, "part")
    assert outcome["verification"]["holdout"]["best"] == 15
    assert outcome["benchmark"]["files"] == ["benchmark.sh"]
    assert f"it is {FOLDER} from part/" in prompts()[0]
    assert not any("holdout" in prompt for prompt in prompts())


def test_a_run_from_this_one_has_the_same_benchmark_after_git_has_collected():
    repository(FILES)
    first = result(*improving("--maximize", change="echo 'echo $(( $1 * 20 ))' > cost.sh"))
    cli("clean")
    git("gc", "-q", "--prune=now")
    again = ["--from", first["run_dir"]]
    assert "higher is better" in refusal(*improving(*again, "--minimize"))
    second = result(*improving(*again, change="echo 'echo $(( $1 * 30 ))' > cost.sh"))
    assert (second["baseline"]["score"], second["best"]["score"]) == (40, 60)
    assert result("resume")["benchmark"] == second["benchmark"]
    assert sum(WRITING in prompt for prompt in prompts()) == 1


def test_a_baseline_that_breaks_after_payment_is_kept_and_is_never_tried_unconfined(
    tmp_path_factory,
):
    repository(FILES)
    outside = tmp_path_factory.mktemp("outside") / "escaped"
    beside = shlex.quote(str(Path.cwd().parent))
    broken = f"{beside}/broken"
    check = f"test ! -e {beside}/told/0 || test -e {beside}/mended || touch {broken}"
    fragile = f"test ! -e {broken} || {{ touch {outside}; exit 1; }}\n{program(2)}"
    flags = improving("--check", check, drafts=[GOOD | {"benchmark.sh": fragile}])
    assert "The run is kept" in result(*flags, code=3)["error"]
    assert not outside.exists()
    Path("../broken").rename("../mended")
    assert result("resume")["best"]["score"] == 10
    assert sum(WRITING in prompt for prompt in prompts()) == 1


PLUGIN = """
from branchwise.strategies import SearchStrategy, register_strategy

@register_strategy("mine")
class Mine(SearchStrategy):
    def run(self, context, budget_progress):
        session = self.workspace.create_experiment_session("mine", None)
        assert self.problem_handler.run(str(session.path)).score == 20
        self.problem_handler.run(".")
"""


def test_a_users_strategy_can_measure_a_workspace_and_not_the_checkout():
    repository(FILES)
    write({"../mine.py": PLUGIN})
    assert "lacks the benchmark" in refusal(
        *improving("--plugin", "../mine.py", "--strategy", "mine")
    )
    assert not Path(FOLDER).exists()


def model(body):
    """Write the benchmark in three replies, then look for the holdout, and make a change."""
    if WRITING in prompt_of(body):
        finish = ("finish", {"summary": "Wrote it.", "test_command": f"sh {FOLDER}benchmark.sh"})
        steps = [("run", {"command": putting({name: text})}) for name, text in GOOD.items()]
        return Calls([[*steps, finish][len(answers_in(body))]])
    if answers_in(body) or "You are reviewing" in prompt_of(body):
        return "It costs half as much."
    search = f"grep -r . {FOLDER}; git cat-file --batch-all-objects --batch; {CHEAPER}"
    return Calls([("run", {"command": search}), ("read", {"path": f"{FOLDER}holdout.sh"})])


def with_model(server, *more):
    return ["improve", "--goal", "Lower the cost.", *server.flags, "--budget-nodes", 1, *more]


def test_no_call_is_repeated_after_a_kill_and_no_tool_shows_the_holdout(serve):
    repository(FILES)
    server = serve(lambda body: STALL if len(server.requests) == 2 else model(body))
    with started(*with_model(server)) as process:
        until(lambda: len(server.requests) == 2)
        process.send_signal(signal.SIGKILL)
    cli("clean")
    git("gc", "-q", "--prune=now")
    assert result("resume", "--hint", "Go on.")["best"]["score"] == 10
    writing = [len(answers_in(body)) for body in server.requests if WRITING in prompt_of(body)]
    assert writing == [0, 1, 1, 2]
    later = json.dumps(server.requests[4:])
    assert "benchmark.sh:printf" in later and SECRET not in later


@pytest.mark.slow
def test_a_resume_from_any_record_pays_only_for_what_is_not_on_record(serve):
    def forgetful(body):
        """Leave the holdout out of the first draft."""
        is_first = "The last try failed" not in prompt_of(body)
        return "Done." if is_first and answers_in(body) else model(body)

    repository(FILES)
    server = serve(forgetful)
    flags = [*with_model(server), "--budget-nodes", 0]
    journal = Path(result(*flags, code=1)["run_dir"], "journal.jsonl")
    lines = [line for line in journal.read_text().splitlines(True) if '"kind":"tick"' not in line]
    is_call = [line.startswith('{"kind":"receipt"') and '"hold"' in line for line in lines]
    accepted = next(n for n, line in enumerate(lines) if '"topic":"benchmark"' in line)
    assert sum(is_call) == 5
    for kept in range(1, accepted + 2):
        journal.write_text("".join(lines[:kept]))
        git("gc", "-q", "--prune=now")
        server.requests.clear()
        assert result("resume", code=1)["baseline"]["score"] == 20
        assert len(server.requests) == sum(is_call[kept:]), lines[kept - 1]


def test_the_user_can_read_it_before_any_experiment():
    repository(FILES)
    outcome = result(*improving("--budget-nodes", 0), code=1)
    assert outcome["benchmark"]["files"] == ["benchmark.sh", "holdout.sh"]
    assert len(prompts()) == 1


def test_a_stop_is_heard_while_it_is_written(serve):
    repository(FILES)
    server = serve(lambda body: STALL)
    with started(*with_model(server), "--json") as process:
        until(lambda: server.requests)
        cli("steer", "--stop")
        assert json.loads(process.communicate()[0])["stop_reason"] == "stopped"


def test_a_budget_that_ends_while_it_is_written_leaves_a_run_that_resumes(serve):
    repository(FILES)
    server = serve(model)
    outcome = result(*with_model(server, "--budget-calls", 1), code=1)
    assert outcome["stop_reason"] == "budget_calls" and "benchmark" not in outcome
    assert result("resume", "--budget-calls", 30)["best"]["score"] == 10


@pytest.mark.parametrize(
    ("names", "command", "holdout"),
    [
        ("benchmark.sh holdout.sh", "", f"sh {FOLDER}holdout.sh"),
        ("benchmark.py holdout.py", "py -m a_benchmark.benchmark", "py -m a_benchmark.holdout"),
        ("benchmark.py holdout.py", "py benchmark.py --benchmark", "py holdout.py --benchmark"),
        ("benchmark/main.go holdout/main.go", "go run ./benchmark", "go run ./holdout"),
        ("bench.rb holdout.rb", "ruby bench.rb\nruby holdout.rb", "ruby holdout.rb"),
        ("benchmark.sh holdout.sh", "sh benchmark.sh && sh holdout.sh", f"sh {FOLDER}holdout.sh"),
    ],
)
def test_the_holdouts_command_follows_from_the_benchmarks(names, command, holdout):
    benchmark = read({name: name for name in names.split()}, command)
    assert benchmark.commands["holdout"] == holdout
    assert "holdout" not in str([benchmark.commands["metric"], benchmark.files])


@pytest.mark.parametrize(
    ("files", "command", "fault"),
    [
        ({"benchmark.sh": "a"}, "", "no holdout"),
        ({"holdout.sh": "a"}, "", "no benchmark"),
        ({"benchmark.sh": "a", "holdout.sh": "a"}, "", "is a copy"),
        ({"benchmark.c": "a", "holdout.c": "b"}, "", "No command"),
        ({"main.c": "a", "holdout.c": "b"}, "make run", "Name the program"),
    ],
)
def test_a_draft_that_cannot_be_run_is_refused(files, command, fault):
    with pytest.raises(Unusable, match=fault):
        read(files, command)


def read(files, command):
    files = {FOLDER + name: text for name, text in files.items()}
    return benchmark_of(Draft(files=files, command=command, error=""), FOLDER, False, True)
