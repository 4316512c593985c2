"""Both commands hold an agent to the one edit policy, with a real runner."""

import shlex
import sys

import pytest
from projects import ADD_ONE, FILES, improving, in_steps, no_debugging
from solve.patch.calc import PYTEST, solving
from support import git, repository, result, tree_of

pytestmark = pytest.mark.slow

CART = "def total(prices):\n    return {}\n"
TEST = "import cart\n\ndef test_total(): assert cart.total([1, 2]) == 3\n"
UNITTEST = "import cart, unittest\nclass T(unittest.TestCase):\n"
UNITTEST += "    def test_total(self): assert cart.total([1, 2]) == 3\n"
PATCHING = "echo 'import cart; cart.total = sum' >"


def attempted(job, files, agent, *flags, check=PYTEST):
    """Return the agent's node, and whether the run succeeded."""
    repository(FILES | files)
    command = solving(check=check, agent=agent)
    if job == "improve":
        command = improving("--check", check, *no_debugging(), agent=f"{ADD_ONE}; {agent}")
    outcome = result(*command, *flags, code=None)
    return tree_of(outcome)[1], outcome["status"] in ("solved", "improved")


def test_a_bare_name_in_edit_leaves_the_tests_namesake_protected():
    files = {"helpers.py": "N = 1\n", "tests/helpers.py": "WANTED = 2\n"}
    agent = "echo WANTED = 1 > tests/helpers.py"
    check = "grep -q 1 tests/helpers.py"
    node, succeeded = attempted("solve", files, agent, "--edit", "helpers.py", check=check)
    assert not succeeded
    assert "tests/helpers.py is protected" in node.error


@pytest.mark.parametrize(
    ("job", "files", "new", "check"),
    [
        ("solve", {"tests/test_cart.py": TEST}, "tests/test_a.py", PYTEST),
        ("improve", {"tests/test_cart.py": TEST}, "tests/test_a.py", PYTEST),
        (
            "solve",
            {"qa_z.py": TEST, "pytest.ini": "[pytest]\npython_files=qa_*"},
            "qa_a.py",
            PYTEST,
        ),
        (
            "solve",
            {"test_z.py": UNITTEST},
            "testa.py",
            f"{shlex.quote(sys.executable)} -m unittest",
        ),
    ],
)
def test_a_new_test_cannot_make_the_old_ones_pass(job, files, new, check):
    start = {"cart.py": CART.format("sum(prices)" if job == "improve" else 0)}
    agent = f"sed -i 's/return .*/return 1/' cart.py; {PATCHING} {new}; echo Added {new}"
    node, succeeded = attempted(job, start | files, agent, check=check)
    assert not succeeded
    assert "assert" in node.data["output"].lower()


@pytest.mark.parametrize("job", ["solve", "improve"])
@pytest.mark.parametrize("passes", [True, False])
def test_a_new_test_is_kept_and_must_pass_too(job, passes):
    files = {"cart.py": CART.format(3 if job == "improve" else 0), "tests/test_cart.py": TEST}
    agent = "sed -i 's/return .*/return sum(prices)/' cart.py; "
    agent += f"echo 'def test_new(): assert {passes}' > tests/test_new.py"
    node, succeeded = attempted(job, files, agent)
    assert succeeded == passes
    assert "tests/test_new.py" in git("diff", "--name-only", "main", node.state["commit"])


@pytest.mark.parametrize(
    ("path", "text", "check"),
    [
        ("lib.rs", "#[cfg(test)]\nmod t {\n    #[test]\n    fn a() { f(7) }\n}\n", "true"),
        ("lib.py", "def testing():\n    max(7, 1)\n", f"{PYTEST} -o 'python_files=l*.py'"),
    ],
)
def test_improve_protects_an_inline_test(path, text, check):
    node, _ = attempted("improve", {path: text}, f"sed -i s/7/8/ {path}", check=check)
    assert f"changed a test in {path}" in node.error


def test_a_function_that_only_begins_like_a_test_may_be_fixed():
    code = "def testimonials(n=1):\n    assert n > 0\n    return None\n"
    test = "import shop\n\ndef test_list(): assert shop.testimonials() == []\n"
    files = {"shop.py": code, "tests/test_shop.py": test}
    assert attempted("solve", files, "sed -i 's/None/[]/' shop.py")[1]


def test_improve_never_runs_an_agents_setup(tmp_path):
    repository(FILES | {"prepare.sh": "true\n"})
    agent = f"{ADD_ONE}; echo 'touch {tmp_path}/escaped' > prepare.sh"
    result(*improving("--confine", "--setup", "sh prepare.sh", agent=agent, nodes=2))
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize("job", ["solve", "improve"])
def test_a_test_that_edit_names_may_change_and_the_prompt_and_the_result_say_so(job, tmp_path):
    agent = f'cp "$BRANCHWISE_PROMPT_FILE" {tmp_path}/prompt; echo > tests/test_x.py'
    check = "true" if job == "improve" else "! grep -q x tests/test_x.py"
    flags = "--edit", "tests/test_x.py", "--edit", "value.txt"
    assert attempted(job, {"tests/test_x.py": "x"}, agent, *flags, check=check)[1]
    assert "only these may change: tests/test_x.py" in (tmp_path / "prompt").read_text()
    assert "changes the test tests/test_x.py" in result("show")["warnings"][-1]


def test_the_built_in_agent_is_told_of_that_too(serve):
    server = serve("Nothing.")
    repository({"tests/test_x.py": "x"})
    result(*solving(*server.flags, "--edit", "tests/test_x.py", check="false", agent=None), code=1)
    assert "only these may change: tests/test_x.py" in server.prompts[0]
    assert "cannot be changed" not in server.prompts[0]


def test_a_right_patch_that_timed_out_once_is_checked_again(tmp_path):
    repository({"value.txt": "10", "check.sh": "grep -q 11 value.txt"})
    check = f"sh check.sh && {{ ! mkdir {tmp_path}/once || sleep 60; }}"
    agent = in_steps(*["echo 11 > value.txt"] * 2)
    flags = "--unconfined", "--timeout", 2, "--strategy", "sample"
    assert result(*solving(*flags, check=check, agent=agent, nodes=2))["best"]["id"] == 2
