import pytest
from hypothesis import given
from hypothesis import strategies as st

from branchwise.code.infill import holes, import_fixes, prompts
from branchwise.code.infill.holes import Cut
from branchwise.code.infill.record import Asked, Hole
from branchwise.code.infill.source import Source
from branchwise.evaluators import fault_localization

CODE = """class Cart:
    def total(
        self, rate
    ):
        '''The sum, with tax.'''
        if rate > 0:  # some are exempt
            tax = sum(self.items) * rate
            return sum(self.items) + tax
        return sum(self.items)

    def other(self):
        return 1
"""


def cut(kind, line, code=CODE, path="cart.py"):
    return Cut.of(Source(path, code.encode()), Hole(path, kind, line), 0)


def test_lines_rank_by_coverage_and_then_by_the_traceback():
    events = [["start", "a"], ["line", "f", "1"], ["line", "f", "2"], ["pass"]]
    events += [["start", "b"], ["line", "f", "1"], ["line", "f", "3"], ["pass"], ["fail"]]
    events += [["start", "killed"], ["line", "f", "1"], ["line", "f", "3"], ["line", "f", "4"]]
    covered = fault_localization.by_coverage(fault_localization.tests_in(events))
    assert [line for _, line, _ in fault_localization.ranked(covered, [], [("f", 9)])] == [
        3,
        1,
        4,
        9,
    ]
    assert fault_localization.ranked(covered, [("f", 1), ("f", 4)], [])[0][:2] == ("f", 4)


def test_a_line_that_came_back_as_it_was_waits_longer_than_one_that_did_not():
    first, second = Hole("f", "line", 0), Hole("f", "line", 1)
    suspects = [("f", 1, 1.0), ("f", 2, 1.0)]
    assert holes.ranked(suspects, [])[:2] == [first, second]
    order = holes.ranked(suspects, [Asked(first, False), Asked(second, True)])
    assert order.index(second) < order.index(Hole("f", "gap", 1)) < order.index(first)


def test_each_kind_of_hole():
    assert cut("line", 5).lines("  if rate:  # new") == ["        if rate:  # some are exempt"]
    assert cut("tail", 7).lines(" 0") == ["            return 0"]
    assert (cut("gap", 7).old, cut("gap", 7).lines("    x = 1")) == ([], ["    x = 1"])
    assert len(cut("rest", 6).old) == 2
    assert cut("line", 9) is None
    assert cut("line", 5).lines("# only a comment") == []
    assert cut("line", 4).distance(['        """The sum, with tax."""']) == 0


def test_a_line_that_changes_in_two_places_is_also_tried_with_each_alone():
    line = cut("line", 0, "total = price * count + fee\n")
    assert line.single_changes(["total = cost * count - fee"]) == [
        ["total = cost * count + fee"],
        ["total = price * count - fee"],
    ]
    assert line.single_changes(["total = price * count - fee"]) == []
    assert line.single_changes(["print(price, end=fee)"]) == []


def test_a_line_that_says_little_has_less_room_for_a_fault():
    source = Source("a.py", b"else:\n    total = price * count + fees[-1]\n")
    assert holes.complexity(source, 1) < holes.complexity(source, 2) == 1


def test_the_prompt_is_the_function_and_its_description_however_large_the_file():
    padding = "".join(f"def f{n}():\n    return {n}\n" for n in range(5000))
    asked = prompts.request(cut("line", 10_007, padding + CODE + padding), "Add the tax.", 4)
    prefix = asked.messages[0].text
    assert prefix.startswith("# Add the tax.\n")
    assert "    def total(\n" in prefix
    assert len(prefix) < 300
    assert asked.suffix.strip() == "return sum(self.items)"
    braces = "int a;\n" * 900 + "int add(int a)\n{\n\tint b = 1;\n\treturn a - b;\n}\nint c;\n"
    asked = prompts.request(cut("line", 903, braces, "add.c"), "Add.", 1)
    assert asked.news().strip() == "// Add.\nint add(int a)\n{\n\tint b = 1;\n\t<FILL>\n}"


@given(
    st.lists(st.sampled_from([b"\n", b"\r\n", b"\t", b" ", b"x = 1", b"\xe9", b"# c", b"}"])),
    st.sampled_from(["line", "tail", "gap", "rest"]),
    st.integers(0, 6),
    st.text(max_size=20),
)
def test_bytes_outside_a_hole_never_change(pieces, kind, line, filling):
    content = b"\xef\xbb\xbf" + b"".join(pieces) + b"\n"
    source, before = Source("a.py", content), content.splitlines(keepends=True)
    if (made := Cut.of(source, Hole("a.py", kind, line), 0)) and (lines := made.lines(filling)):
        assert prompts.request(made, filling, 4).suffix
        after = source.spliced(line, made.end, lines)
        assert after.startswith(b"".join(before[:line]) or content[:3])
        assert after.endswith(b"".join(before[made.end :]))


@pytest.mark.parametrize(
    ("use", "name", "line"),
    [
        ("math.sqrt(2)", "math", "import math"),
        ("Counter()", "Counter", "from collections import Counter"),
        ("x: List[int] = []", "List", "from typing import List"),
        ("x = -inf", "inf", "from math import inf"),
        ("x = count + 1", "count", None),
        ("x = string[0]", "string", None),
        ("x = 1", "gcd", None),  # it is the tests that lack it
        ("numpy.array(1)", "numpy", None),
    ],
)
def test_a_missing_import(use, name, line):
    head = '#!/bin/python\r\n"""About."""\r\nfrom __future__ import annotations\r\n'
    source = Source("a.py", f"{head}{use}\r\n".encode())
    change = import_fixes.fix(source, f"f() raised NameError: name '{name}' is not defined")
    assert (change and change.content.decode()) == (line and f"{head}{line}\r\n{use}\r\n")
