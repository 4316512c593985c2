"""Scratch files and by-products stay out of a result, and whatever it needs stays in."""

from pathlib import Path

import pytest
from in_process import commit, open_project
from projects import ADD_ONE, improving, in_steps, no_debugging, project
from scripted import calling, talking
from solve.patch.calc import FIX_ADD, FIX_NEGATE, PYTEST, RAISE, calc, solving, value
from support import cli, git, result, tree_of

from branchwise.code.trimming import Trimmer
from branchwise.engine.tasks import block_on
from branchwise.repo.mentions import imported, mentioned


def changed(outcome):
    return git("diff", "--name-only", "main", outcome["best"]["commit"]).split("\n")


@pytest.mark.slow
def test_scratch_files_are_left_out_and_named():
    calc()
    agent = (
        f"{FIX_ADD}; {FIX_NEGATE}; seq 500000 > debug.txt; echo 'print(1)' > try_types.py;"
        "mkdir -p build/tests env/lib/only docs; touch build/Makefile build/tests/test_gen.c"
        " env/lib/os.py env/lib/only/__init__.py tests/run.log docs/signs.md;"
        "echo 'def test_new(): assert 1' > tests/test_new.py; echo 'Fixed both; see signs.md.'"
    )
    outcome = result(*solving(check=PYTEST, agent=agent))
    assert changed(outcome) == ["calc.py", "docs/signs.md", "signs.py", "tests/test_new.py"]
    left_out = ["build/", "debug.txt", "env/", "tests/run.log", "try_types.py"]
    assert outcome["best"]["left_out"] == left_out
    assert f"Left out {', '.join(left_out)}" in cli("show").stdout
    assert "debug.txt" not in git("log", "--stat", outcome["best"]["branch"])


@pytest.mark.slow
def test_a_new_file_that_the_result_needs_stays_though_nothing_names_it():
    value(**{"check.sh": 'test "$(cat parts/*.n)" = 11'})
    agent = "mkdir parts; echo 11 > parts/a.n; touch parts/scratch a.tmp z.tmp"
    outcome = result(*solving(agent=agent))
    assert changed(outcome) == ["parts/a.n"]
    assert "a.tmp" not in cli("show").stdout.partition("Step 1")[2].partition("\n")[0]


@pytest.mark.slow
def test_a_module_that_only_untested_code_imports_stays_with_its_package():
    calc()
    lazy = r"printf 'def slow():\n    from extras import fast\n' >> calc.py"
    files = "mkdir extras; touch extras/__init__.py extras/fast.py extras/unused.py"
    outcome = result(*solving(check=PYTEST, agent=f"{FIX_ADD}; {FIX_NEGATE}; {lazy}; {files}"))
    assert changed(outcome) == ["calc.py", "extras/__init__.py", "extras/fast.py", "signs.py"]


def test_a_generated_file_that_is_named_brings_no_others_along():
    value()
    files = "mkdir out; echo 'all: app.o' > out/Makefile; touch out/app.o"
    outcome = result(*solving(agent=f"{RAISE}; {files}; echo Built with out/Makefile"))
    assert changed(outcome) == ["out/Makefile", "value.txt"]


@pytest.mark.slow
def test_a_moved_file_and_a_first_folder_of_tests_stay():
    value(NOTES="Many notes.\n")
    files = "mkdir docs tests; mv NOTES docs/notes; touch tests/test_a.py tests/out.log"
    best = result(*solving(agent=f"{RAISE}; {files}"))["best"]
    assert best["left_out"] == ["tests/out.log"]
    assert git("show", f"{best['commit']}:docs/notes") == "Many notes."


def test_a_new_file_that_may_take_the_place_of_a_deleted_one_stays():
    new = {"new.ini": "x", "run.sh": "y", "etc/db.cfg": "port = 8080"}
    value(**{"old.ini": "a", "run": "b", "store.conf": "port = 80", "moved.py": "same"})
    change = dict.fromkeys(["old.ini", "run", "store.conf", "moved.py"])
    change |= new | {"there.py": "same", "try.py": "print(1)"}

    async def doubtful():
        opened = await open_project()
        head = await commit(opened.repository, opened.base, change)
        trimmer = Trimmer(opened.policy, None, opened.environment().open(head))
        trimmer._changes = await opened.repository.changes(opened.base, head)
        return await trimmer._doubtful([])

    assert block_on(doubtful()) == {"try.py"}


@pytest.mark.slow
def test_a_scratch_file_that_breaks_the_check_does_not_sink_the_fix():
    value()
    outcome = result(*solving(check="sh check.sh && ! ls *.tmp", agent=f"{RAISE}; touch a.tmp"))
    assert changed(outcome) == ["value.txt"]


WRITERS = {
    "a lock file": ("date +%N > deps.lock; sh check.sh", []),
    "outside --edit": ("date +%N > deps.lock; sh check.sh", ["--edit", "value.txt"]),
    "only after a pass": ("sh check.sh && echo locked > deps.lock && touch cover.xml", []),
    "generated code": ("(echo import os; date +t=%N) > made.py; sh check.sh", []),
}


@pytest.mark.slow
@pytest.mark.parametrize(("check", "flags"), WRITERS.values(), ids=WRITERS)
def test_what_the_check_writes_is_no_part_of_the_change(check, flags):
    value(**{"deps.lock": "old\n", "made.py": "import os\nt=0\n"})
    agent = f"{RAISE}; {check}; echo 'Raised it, and touched deps.lock, made.py and cover.xml.'"
    outcome = result(*solving(*flags, check=check, agent=agent))
    assert changed(outcome) == ["value.txt"]
    assert outcome["best"]["left_out"]


@pytest.mark.slow
def test_what_the_setup_writes_is_no_part_of_the_change():
    value(**{"deps.lock": "old\n"})
    setup = "date +%N > deps.lock"
    outcome = result(*solving("--setup", setup, agent=f"{RAISE}; {setup}"))
    assert changed(outcome) == ["value.txt"]


@pytest.mark.slow
def test_edits_stay_in_files_that_a_formatter_rewrites():
    value(**{"untested.py": "a  = 1\nb = 2\n", "clean.py": "c = 3\n"})
    check = "sed -i 's/  */ /' *.py value.txt; sh check.sh"
    agent = f"{RAISE}; sed -i s/2/20/ untested.py; echo 'c  = 30' > clean.py"
    outcome = result(*solving(check=check, agent=agent))
    assert changed(outcome) == ["clean.py", "untested.py", "value.txt"]


@pytest.mark.slow
def test_the_built_in_agents_scratch_file_is_left_out(serve):
    value()
    script = talking(
        calling("write", path="try.py", text="print(1)\n"),
        calling("run", command=f"{RAISE}; seq 9 > debug.txt"),
        "Raised the value.",
    )
    outcome = result(*solving(*serve(script).flags, agent=None))
    assert outcome["best"]["left_out"] == ["debug.txt", "try.py"]


def test_a_scratch_file_outside_edit_costs_no_attempt():
    value()
    outcome = result(*solving("--edit", "value.txt", agent=f"{RAISE}; touch debug.txt"))
    assert (changed(outcome), outcome["best"]["left_out"]) == (["value.txt"], ["debug.txt"])


@pytest.mark.slow
def test_a_huge_file_is_in_the_patch_and_not_in_the_journal():
    value()
    agent = f"{RAISE}; seq 1000000 > table.txt; echo Added table.txt too."
    patch = cli(*solving("--out", "../fix.patch", "--run-dir", "../run", agent=agent)).stdout
    assert patch == Path("../fix.patch").read_text()
    assert patch.count("\n+") == 1_000_003
    assert Path("../run/journal.jsonl").stat().st_size < 500_000


def test_experiments_lose_their_scratch_files_and_keep_what_helps_or_is_named():
    measure = "date +%N > deps.lock; cat value.txt *.n 2>/dev/null | awk '{s+=$1} END {print s}'"
    project(**{"measure.sh": measure, "deps.lock": ""})
    first = "echo 5 > more.n; touch debug.txt NOTES.md; sh measure.sh; echo Explained in NOTES.md."
    agent = in_steps(first, f"{ADD_ONE}; touch profile.out")
    outcome = result(*improving(*no_debugging(), agent=agent, nodes=2))
    assert [node.score for node in tree_of(outcome)] == [10, 15, 16, 16]
    whole = git("diff", "--name-only", "main", tree_of(outcome)[2].state["commit"])
    assert whole.split() == ["NOTES.md", "more.n", "value.txt"]
    assert changed(outcome) == ["more.n", "value.txt"]  # after the finishing pass
    assert outcome["best"]["left_out"] == ["debug.txt", "deps.lock", "profile.out"]
    assert "Left out debug.txt" in cli("show").stdout


@pytest.mark.slow
def test_what_a_metric_writes_on_a_cluster_is_left_out():
    project(**{"measure.sh": "date +%N > deps.lock; cat value.txt", "deps.lock": ""})
    outcome = result(*improving("--dask", "local", agent=f"{ADD_ONE}; sh measure.sh"))
    assert changed(outcome) == ["value.txt"]


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("Added `a.py`.", {"new/a.py"}),
        ("Added data.py, a.pyc and a.py.bak", set()),
        ("Edited the Makefile and b.py", set()),
        ("See build/Makefile and my notes é.md", {"build/Makefile", "my notes é.md"}),
    ],
)
def test_a_file_is_named_by_its_path_or_by_a_name_of_its_own(text, found):
    new = ["new/a.py", "new/b.py", "build/Makefile", "my notes é.md"]
    assert mentioned(text, new, [*new, "old/b.py"]) == found


def test_a_module_is_imported_only_if_its_new_folders_are_named_too():
    new = {"src/fast.rs": "", "web/util/index.js": "web/util/", "env/os.py": "env/", "tmp.py": ""}
    code = "mod fast;\nconst u = require('./util')\nimport os\ntmp = 1"
    assert imported(code, new) == {"src/fast.rs", "web/util/index.js"}
