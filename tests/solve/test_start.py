import pytest
from scripted import fenced
from support import ASSERTS, in_turn, result, tree_of, write

from branchwise.agents.context.excerpts import Clues, excerpt, failed_tests
from branchwise.code.program.prompts import ProgramPrompts
from branchwise.code.program.revision import revised
from branchwise.edits import Rejected
from branchwise.engine.node import Node
from branchwise.engine.tasks import block_on
from branchwise.engine.values import canonical
from branchwise.env.sandbox.branchwise_harness.session import format_frames
from branchwise.evaluators.program import suite
from branchwise.evaluators.program.task import Task
from branchwise.models.prompts import Prompts

HELPER = "def _factor():\n    return 3"
DOUBLE = "def double(x):\n    return x * _factor()"
SHORT = f"{HELPER}\n\n\n{DOUBLE}\n"
FILLER = "".join(
    f"\n\ndef filler_{n}(items):\n    return [item + {n} for item in items if item]\n"
    for n in range(400)
)
LONG = SHORT + FILLER
FIXED_HELPER = fenced(HELPER.replace("3", "2"))
BLOCK = "<<<<<<< SEARCH\n    return 3\n=======\n    return 2\n>>>>>>> REPLACE"


def test_a_long_program_is_repaired_from_its_parts(serve):
    passing = "".join(f"assert filler_{n}([1]) == [{n + 1}]\n" for n in range(200))
    write({"start.py": LONG, "tests.py": passing + ASSERTS})
    astray = BLOCK.replace("return 3", "return 3 + 0")
    server = serve(in_turn("SHOW filler_377", astray, FIXED_HELPER))
    flags = "--tests", "tests.py", "--start", "start.py", "--workers", 1, "--strategy", "sample"
    _, asked, refused, solved = tree_of(result("solve", "Fix it.", *flags, *server.flags)).nodes
    assert asked.error == "The reply holds no code. It asks to see filler_377."
    assert "matches nothing" in refused.error
    assert solved.state == LONG.replace("return 3", "return 2")
    first, second, third = server.prompts
    assert HELPER in first and DOUBLE in first and "assert double(3) == 6" in first
    assert "assert filler_" not in first
    assert "def filler_377" not in first and "def filler_377" in second
    assert refused.error in third
    assert max(read for read, _ in server.served) < 5000


def asked(start, question):
    task = Task("Write double.", ASSERTS, start=start)
    node = Node(None, canonical(start))
    node.feedback = "It passed 0 of 2 tests."
    return block_on(
        question(ProgramPrompts(task, suite.build(task), Prompts(["branchwise.code"])), node)(
            60_000
        )
    )


def test_a_short_program_is_asked_for_whole():
    request = asked(SHORT, lambda prompts, node: prompts.repair(node, [node]))
    assert request.messages[0].text.endswith(
        f"```\n\nThis attempt is wrong:\n```python\n{SHORT}\n```\nIt passed 0 of 2 tests.\n\n"
        "Write the complete corrected Python code in one code block, with no tests or examples."
    )
    assert (request.opening, request.stop) == ("```python\n", "\n```")


def test_the_critic_sees_only_parts():
    prompt = asked(LONG, ProgramPrompts.critique).messages[0].text
    assert DOUBLE in prompt
    assert len(prompt) < 12_000


@pytest.mark.parametrize("is_users", [True, False])
@pytest.mark.parametrize(
    "reply",
    [
        BLOCK,
        f"```python\n{BLOCK}",
        f"shop/cart.py\n{BLOCK}",
        FIXED_HELPER,
        HELPER.replace("3", "2"),
        fenced(HELPER.replace("3", "2") + "\n\n# ... rest unchanged"),
        fenced(SHORT.replace("3", "2")),
    ],
)
def test_every_form_of_reply_repairs(reply, is_users):
    assert revised(SHORT, reply, {"double"}, is_users).strip() == SHORT.replace("3", "2").strip()


def test_only_the_models_own_helpers_may_be_dropped():
    plain = "def double(x):\n    return x * 2"
    assert revised(SHORT, fenced(plain), {"double"}, is_users=False) == plain
    assert revised(SHORT, fenced(plain), {"double"}, is_users=True) == f"{HELPER}\n\n\n{plain}\n"
    assert HELPER in revised(SHORT, fenced(DOUBLE + " - x"), {"double"}, is_users=False)


def test_a_script_without_tests_keeps_its_steps():
    script = f"{HELPER}\n\nprint(_factor())"
    assert revised(script, FIXED_HELPER, (), is_users=False) == script.replace("3", "2")


def test_the_tests_cannot_be_edited():
    with pytest.raises(Rejected, match="only the program"):
        revised(SHORT, "tests.py\n<<<<<<< SEARCH\n=======\nx = 1\n>>>>>>> REPLACE", (), True)


def test_a_long_function_is_shown_and_changed_in_stretches():
    program = "def f(x):\n" + "".join(f"    x = x + {n}\n" for n in range(600))
    shown = excerpt(program, Clues("", "raised E (line 302: x = x + 300)", ""), 3000).code
    assert shown.startswith("def f(x):\n") and "x = x + 300\n" in shown and len(shown) < 3000
    for reply in (shown, shown.replace("# ... not shown", "")):
        with pytest.raises(Rejected, match="SEARCH and REPLACE"):
            revised(program, fenced(reply), (), True)


def test_later_tries_show_other_parts_and_what_was_touched():
    touched = LONG.replace("item + 300 ", "item - 300 ")
    clues = (Clues("Fix `double`.", "", "", original=LONG, tries=tries) for tries in range(3))
    shown = [excerpt(touched, each, 2000).code for each in clues]
    assert len(set(shown)) == 3
    assert all(DOUBLE in code and "item - 300" in code for code in shown)


def test_a_failed_test_comes_with_what_it_needs():
    tests = (
        "import a\nimport b\n\nclass T:\n    def setUp(self):\n        self.x = a.X\n\n"
        "    def test_one(self):\n        b.go()\n\n    def test_two(self):\n        self.x.go()\n"
    )
    shown = failed_tests(tests, "It passed 1 of 2 tests.\ntest_two: it raised E", 1000)
    assert all(part in shown for part in ("import a", "class T:", "setUp", "test_two"))
    assert "test_one" not in shown and "import b" not in shown


def test_the_definitions_on_the_way_to_an_exception_are_shown():
    lines = LONG.split("\n")
    frames = [(f"filler_{n}", lines.index(f"def filler_{n}(items):") + 2) for n in (250, 377)]
    nameless = [("<listcomp>", line) for _, line in frames]
    clues = Clues("Fix it.", f"double(3) raised TypeError{format_frames(nameless, LONG)}", ASSERTS)
    assert all(f"def {name}(" in excerpt(LONG, clues, 400).code for name, _ in frames)
    assert "def filler_377(" in excerpt(LONG, clues, 130).code
