import contextlib
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import write

from branchwise.repo import edits

CODE = "def f(x):\n    total = compute(x)\n    return total\n\n\ndef g(x):\n    return total\n"


def block(search, replacement, path="a.py"):
    return (
        f"{path}\n```python\n<<<<<<< SEARCH\n{search}\n=======\n{replacement}\n>>>>>>>"
        " REPLACE\n```\n"
    )


def applied(reply, content=CODE, default=None):
    write({"a.py": content})
    objection = lambda path: "it is protected" if path == "test_a.py" else None
    edits.apply(Path.cwd(), edits.parse(reply, ["a.py"], default), objection)
    return Path("a.py").read_bytes().decode()


@pytest.mark.parametrize(
    "reply",
    [
        block("    total = compute(x)", "    total = x"),
        block("total = compute(x)", "total = x"),
        block("    total = compute( x)", "    total = x"),
        block("compute(x)", "x"),
        block("    total = compute(x)", "    total = x", "**File: `a.py`**").replace("\n", "\r\n"),
        "```\na.py\n<<<<<<< SEARCH\ncompute(x)\n=======\nx\n>>>>>>> REPLACE\n```",
        (
            f"Here is the new a.py:\n```python\n{CODE.replace('compute(x)', 'x')}```\nRun"
            " it:\n```sh\npython a.py\n```"
        ),
    ],
)
def test_edits_that_apply(reply):
    assert applied(reply) == CODE.replace("compute(x)", "x")


def test_line_ends_and_a_bom_are_kept():
    saved = "\ufeff" + CODE.replace("\n", "\r\n")
    assert applied(block("def f(x):", "def f(y):"), saved) == saved.replace("f(x)", "f(y)")


@pytest.mark.parametrize(
    ("second", "why"),
    [
        (block("    return total", "    return 1"), "Block 2.*matches 2 places"),
        (block("import nothing", "x"), "Block 2.*`import nothing`.*matches nothing"),
        ("a.py\n<<<<<<< SEARCH\nx\n=======\ny", "Block 2 lacks"),
        (block("", "x", "test_a.py"), "protected"),
        *(
            (block("", "x", path), "not a plain path")
            for path in ("../out.py", "/tmp/out.py", ".git/config", "x/.GIT/y", "link/out.py")
        ),
        (block("", "x", "a.py/b.py"), "cannot be a file"),
    ],
)
def test_one_bad_block_and_none_applies(second, why):
    os.symlink("..", "link")
    with pytest.raises(edits.Rejected, match=why):
        applied(block("def f(x):", "def h(x):") + second)
    assert Path("a.py").read_text() == CODE
    assert sorted(os.listdir()) == ["a.py", "link"]
    assert not Path("../out.py").exists()


def test_whole_files():
    assert applied("```python\nx = 1\n```", "x = 0\n", default="a.py") == "x = 1\n"
    applied("new/b.rs\n```rust\nfn main() {}\n```")
    assert Path("new/b.rs").read_text() == "fn main() {}\n"
    with pytest.raises(edits.Rejected, match="too large"):
        write({"b.js": "let x = 0;\n" * 1000})
        applied("b.js\n```js\nlet x = 1;\n```")


def test_a_whole_file_that_holds_only_the_changed_function_keeps_the_rest():
    new_g = "def g(x):\n    return math.pi"
    edited = applied(f"a.py\n```python\nimport math\n{new_g}\n```")
    assert edited == "import math\n\n\n" + CODE.replace("def g(x):\n    return total", new_g)


PIECES = [
    "a.py",
    "b/c.py",
    "../x.py",
    ".git/x",
    "```",
    "<<<<<<< SEARCH",
    "=======",
    ">>>>>>> REPLACE",
    "",
    "    return total",
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=6), max_size=25))
def test_any_reply_applies_or_is_rejected_and_stays_inside(lines):
    before = set(os.listdir(".."))
    with contextlib.suppress(edits.Rejected):
        applied("\n".join(lines), default="a.py")
    assert set(os.listdir("..")) == before
    assert not Path(".git").exists()


@given(st.lists(st.text("abc ()", min_size=1), min_size=1, max_size=12), st.data())
def test_an_exact_block_changes_just_its_lines(texts, data):
    lines = [f"{text}#{number}" for number, text in enumerate(texts)]
    start = data.draw(st.integers(0, len(lines) - 1))
    end = data.draw(st.integers(start + 1, len(lines)))
    edited = applied(block("\n".join(lines[start:end]), "new"), "\n".join(lines))
    assert edited.split("\n") == [*lines[:start], "new", *lines[end:]]
