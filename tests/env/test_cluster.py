import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import psutil
import pytest
from clusters import Dask
from improve.test_builds import compiled
from projects import improving, in_steps, no_debugging, project
from scripted import fenced
from solve.infill.fillers import USELESS, knowing
from solve.patch import calc
from support import (
    ASSERTS,
    RIGHT,
    ROOT,
    cli,
    git,
    processes,
    refusal,
    repository,
    result,
    started,
    tree_of,
    until,
    write,
)

from branchwise import Budget, InputError, Model, search

pytestmark = pytest.mark.slow


@pytest.fixture
def dask(tmp_path):
    with Dask(tmp_path / "dask") as cluster:
        yield cluster


def receipts(outcome):
    records = map(json.loads, Path(outcome["run_dir"], "journal.jsonl").read_text().splitlines())
    found = [record for record in records if record["kind"] == "receipt"]
    assert len({record["key"] for record in found}) == len(found)
    return Counter(record["what"] for record in found)


def solving(serve, mark, nodes=6):
    write({"tests.py": ASSERTS})
    pause = f"import subprocess; subprocess.run(['sleep', '{mark}'])\n"
    server = serve(
        lambda body: fenced(f"{pause}def double(x): return 4 if x == 2 else -{body['seed']}")
    )
    return server, [
        "solve",
        "Double.",
        "--tests",
        "tests.py",
        *server.flags,
        "--budget-nodes",
        nodes,
        "--json",
    ]


def kill_the_busy_worker(dask, mark):
    def place_of_the_sleeper():
        facts = (process.info for process in psutil.process_iter(["cmdline", "cwd"]))
        return next((each["cwd"] for each in facts if each["cmdline"] == ["sleep", mark]), None)

    place = until(place_of_the_sleeper)
    dask.kill(next(name for name in dask.workers if f"/{name}/" in place))


def test_solve_loses_a_worker_and_records_each_evaluation_once(dask, serve):
    mark = f"0.6{os.getpid()}"
    with started(*solving(serve, mark)[1], "--dask", dask.address) as process:
        kill_the_busy_worker(dask, mark)
        outcome = json.loads(process.communicate()[0])
    assert [node.score for node in tree_of(outcome).nodes[1:]] == [0.5] * 6
    assert receipts(outcome)["tests"] == 6


def test_improve_loses_a_worker_and_compares_on_one_machine(dask, tmp_path):
    repository({"bonus.txt": "5\n"}, tmp_path / "library")
    project()
    git("submodule", "add", "-q", str(tmp_path / "library"), "lib")
    git("commit", "-qm", "library")
    write({"data/n": "1"})
    mark, log = f"900.{os.getpid()}", tmp_path / "log"
    metric = (
        f"grep -q 11 value.txt && mkdir {tmp_path}/once && sleep {mark}; pwd >> {log}; cat data/n"
        " lib/bonus.txt value.txt"
    )
    with started(
        *improving(
            "--dask",
            dask.address,
            "--edit",
            "value.txt",
            "--link",
            "data",
            "--sandbox",
            "landlock",  # in which a command's folder shows its worker
            "--json",
            metric=metric,
            nodes=2,
        )
    ) as process:
        kill_the_busy_worker(dask, mark)
        outcome = json.loads(process.communicate()[0])
    assert (outcome["status"], [node.score for node in tree_of(outcome)]) == (
        "improved",
        [10, 11, 12],
    )
    assert (receipts(outcome)["metric"], receipts(outcome)["comparison"]) == (5, 1)
    assert all("/dask/worker-" in place for place in log.read_text().split())
    assert processes(mark) == []


def test_a_lost_scheduler_is_exit_3_and_the_run_resumes_without_it(dask, serve):
    mark = f"0.7{os.getpid()}"
    server, command = solving(serve, mark, nodes=3)
    with started(*command, "--dask", dask.address) as process:
        until(lambda: processes(mark))
        dask.scheduler.kill()
        out, err = process.communicate()
    assert (process.returncode, json.loads(out)["status"]) == (3, "failed")
    assert "scheduler was lost" in err
    assert "Traceback" not in err, err
    assert [node.score for node in tree_of(result("resume", code=1)).nodes[1:]] == [0.5] * 3
    assert len(server.requests) == 3


def test_a_worker_that_cannot_confine_or_lacks_a_link_is_refused_by_name(dask, serve):
    def without_landlock():
        import pyseccomp

        rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
        rules.add_rule(pyseccomp.ERRNO(38), "landlock_create_ruleset")
        rules.load()

    dask.add("old-kernel", preexec_fn=without_landlock)
    server, command = solving(serve, "0")
    command += ["--sandbox", "landlock"]
    assert "worker old-kernel" in refusal(*command, "--dask", dask.address)
    assert server.requests == []
    project()
    # This link leads somewhere only for a process in the user's own folder.
    os.symlink("/proc/self/cwd/value.txt", "data")
    message = refusal(*improving("--dask", dask.address, "--link", "data"))
    assert "Dask worker" in message
    assert "linked path" in message


def test_the_library_on_a_client(tmp_path, serve, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "1")
    model = Model("m", serve("ok").url)
    with Dask(tmp_path / "dask", workers=3) as dask:
        with pytest.raises(InputError, match="escape the budget"):
            search(1, list, lambda node: len(model.ask("hi")), executor=dask.client)

        def evaluate(node):
            import os

            return os._exit(1) if node.state == 3 else os.getpid()

        propose = lambda node: [node.state * 2, node.state * 2 + 1]
        tree = search(1, propose, evaluate, budget=Budget(8), executor=dask.client, workers=1).tree
    assert [(node.state, node.error) for node in tree if node.error] == [
        (3, "It killed 2 workers in a row.")
    ]
    assert {node.score for node in tree} <= {
        None,
        *(worker.pid for worker in dask.workers.values()),
    }


def test_bench_on_a_local_cluster(serve):
    task = {
        "task_id": "a",
        "prompt": "Double.",
        "visible_tests": [ASSERTS],
        "hidden_tests": [ASSERTS],
    }
    write({"tasks.jsonl": json.dumps(task)})
    assert (
        "1/1 = 100%" in cli("bench", "tasks.jsonl", *serve(RIGHT).flags, "--dask", "local").stdout
    )


def test_builds_bounds_runners_up_and_kept_files_on_a_cluster(dask, tmp_path):
    compiled(log := tmp_path / "log")
    metric = "cp value.o model; echo size: $(cat value.o)kB; sh measure.sh"
    flags = ["--dask", dask.address, "--build", "make", "--keep", "model", *no_debugging()]
    flags += ["--require", "size<=15", "--final-check", "grep -qv 15 value.o", "--check", "true"]
    outcome = result(*improving(*flags, "--holdout", "sh measure.sh", metric=metric, nodes=6))
    assert [node.score for node in tree_of(outcome)] == [110, 111, 112, 113, 114, 115, 116]
    assert outcome["best"]["metrics"] == {"size": 14}
    assert Path(outcome["run_dir"], "kept/model").read_text() == "14\n"
    assert log.read_text().split()[:16].count("other.o") <= 5, "the search built from nothing"
    assert result("resume")["verification"] == outcome["verification"]


def test_fillings_are_checked_on_the_workers(dask, serve, tmp_path):
    server = serve(USELESS).fill_with(knowing(def_add="return a + b", def_negate="return -a"))
    calc.calc()
    check, flags = f"pwd >> {tmp_path}/log; {calc.PYTEST}", ["--dask", dask.address, "--unconfined"]
    outcome = result(*calc.solving(*server.flags, *flags, check=check, agent=None, nodes=2))
    assert receipts(outcome)["filling"] >= 2
    assert all("/dask/worker-" in place for place in (tmp_path / "log").read_text().splitlines())


def test_the_pairs_and_the_race_of_a_noisy_metric_each_run_on_one_worker(dask, tmp_path):
    project()
    noise = f"echo >> {tmp_path}/log; awk -v n=$(wc -l < {tmp_path}/log) '{{print $1 + n * 7 % 5}}'"
    edits = (f"echo {value} > value.txt" for value in (30, 40, 41))
    flags = ["--dask", dask.address, "--check", "true", "--edit", "value.txt", *no_debugging()]
    command = improving(*flags, metric=f"{noise} value.txt", agent=in_steps(*edits), nodes=3)
    outcome = result(*command)
    pairs = [node.data["paired"] for node in tree_of(outcome).nodes[1:3]]
    assert [(each["against"], each["verdict"]) for each in pairs] == [(0, "better"), (1, "better")]
    assert (outcome["status"], outcome["best"]["id"] > 1) == ("improved", True)
    assert (receipts(outcome)["metric"], receipts(outcome)["race"]) == (5, 1)


def test_a_queue_and_an_improve_lose_a_worker_that_shares_nothing_with_us():
    if subprocess.run(["unshare", "-rnm", "true"], check=False).returncode:
        pytest.skip("needs namespaces")
    printed = subprocess.check_output([sys.executable, ROOT / "benchmarks/namespaces.py"])
    queue, improve = json.loads(printed).values()
    for job in (queue, improve):
        assert (bool(job["killed"]), job["repeated_calls"], job["left"]) == (True, 0, [])
    assert (queue["status"], queue["workers_used"]) == ("solved", 3)
    assert queue["most_setups_of_a_commit_on_a_worker"] == 1
    # Those on the killed worker have their edit back, but not their scratch files.
    assert queue["seen_by_last_commands"].keys() == {"11 built noted", "11"}
    assert (improve["status"], improve["best"], improve["merges"]) == ("improved", 220, 1)
