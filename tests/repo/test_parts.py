"""A change falls into parts only where none of them can depend on another."""

import ast
import random
import sysconfig
from pathlib import Path

import pytest
from support import git, repository, write

from branchwise.engine.tasks import block_on
from branchwise.repo.blocks import split
from branchwise.repo.git.repository import Repository
from branchwise.repo.parts import Change

LIBRARY = """\
import re

ROWS = []


def find(key):
    return [row for row in ROWS if row == key]


def add(row):
    ROWS.append(row)


def middle(text):
    return parse(text)


def parse(text):
    result = re.split(" ", text)
    return result


def load(path):
    return middle(open(path).read())


def touch(node):
    node.value += 1


def total(node):
    return sum(range(node.size))


def greet(name):
    result = "Hello " + name
    return result
"""
C_CODE = """\
#include <stdio.h>

/* Add the numbers up. */
int total(int count) {
    int sum = 0;

    for (; count; count--) sum += count;
    return sum;
}

/* Greet the user. */
void welcome(void) {
    puts("Welcome");
}
"""
FILES = {
    "api.py": "import glue\n\n\ndef read(name):\n    return glue.call(name)\n",
    "glue.py": "from lib import load as call\n",
    "lib.py": LIBRARY,
    "lib.c": C_CODE,
    "README.md": "A library.\n",
    "limits.json": "{}\n",
}
FAST = ("lib.py", 're.split(" ", text)', 'text.split(" ")')
NEEDLESS = ("lib.py", '"Hello " + name', 'f"Hello {name}"')


def change_of(*edits, files=FILES):
    """Commit these edits. Each is a path, the text to replace or "" to append, and the new text."""
    repository(files)
    for path, old, new in edits:
        text = Path(path).read_text() if Path(path).exists() else ""
        assert old in text
        if new is None:
            Path(path).unlink()
        else:
            write({path: text.replace(old, new, 1) if old else text + new})
    git("add", ".")
    git("commit", "-qm", "Change it")

    async def read():
        commits = git("rev-parse", "HEAD~", "HEAD").split()
        return await Change.between(await Repository.find(Path()), *commits)

    return block_on(read())


def parts_of(change, joins_callees=False):
    return block_on(change.parts(lambda _: True, joins_callees))


def titles(change, joins_callees=False):
    return [{edit.title or edit.path for edit in part} for part in parts_of(change, joins_callees)]


DEPENDENT = {
    "an import for a rare path": [
        ("lib.py", "import re\n", "import re\nimport warnings\n"),
        (
            "lib.py",
            "    result = re",
            "    if not text:\n        warnings.warn('')\n    result = re",
        ),
    ],
    "a helper in a new file": [
        ("slow.py", "", "def fallback(text):\n    return [text]\n"),
        ("lib.py", "    result = re", "    from slow import fallback as f\n    result = re"),
    ],
    "a cache and its invalidation": [
        ("lib.py", "import re\n", "import functools\nimport re\n"),
        ("lib.py", "def find", "@functools.cache\ndef find"),
        ("lib.py", "ROWS.append(row)", "ROWS.append(row)\n    find.cache_clear()"),
    ],
    "a cache in an attribute": [
        ("lib.py", "return sum(range(node.size))", "return node.known or sum(range(node.size))"),
        ("lib.py", "node.value += 1", "node.value += 1\n    setattr(node, 'known', None)"),
    ],
    "an order that is kept up": [
        ("lib.py", "[row for row in ROWS if row == key]", "[min(ROWS[:1])]"),
        ("lib.py", "ROWS.append(row)", "ROWS.append(row)\n    ROWS.sort()"),
    ],
    "a guard in a distant caller": [
        FAST,
        ("lib.py", "open(path).read()", "str(open(path).read())"),
    ],
    "a guard beyond an unchanged file": [FAST, ("api.py", "call(name)", "call(str(name))")],
    "a renamed function": [
        ("lib.py", "def parse", "def split"),
        ("lib.py", "return parse(", "return split("),
    ],
    "a setting of the interpreter": [FAST, ("lib.py", "ROWS = []\n", "ROWS = []\nre.purge()\n")],
    "a comment and a document": [
        FAST,
        ("lib.py", "def touch", "# This relies on parse.\ndef touch"),
        ("README.md", "", "`parse` needs no pattern.\n"),
    ],
    "a new test": [FAST, ("tests/test_lib.py", "", "from lib import load\n\nassert load('a')\n")],
    "a key in a data file": [
        ("limits.json", "{}", '{"longest": 3}'),
        ("lib.py", "    result = re", "    assert len(text) < LIMITS['longest']\n    result = re"),
    ],
    "a renamed file": [("README.md", "", None), ("MANUAL.md", "", "Other words.\n")],
    "a header for C": [
        ("lib.c", "<stdio.h>\n", "<stdio.h>\n#include <stdlib.h>\n"),
        ("lib.c", "sum += count", "sum += abs(count)"),
    ],
}


@pytest.mark.parametrize("edits", DEPENDENT.values(), ids=DEPENDENT)
def test_edits_that_may_need_each_other_are_one_part(edits):
    assert len(titles(change_of(*edits))) == 1


def test_independent_edits_are_apart():
    change = change_of(
        FAST, NEEDLESS,
        ("lib.py", "import re\n", "import logging\nimport re\n"),
        ("lib.py", "", "\n\ndef unused():\n    logging.info('Unused')\n"),
        ("lib.c", "count--", "--count"), ("lib.c", '"Welcome"', '"Hi"'),
        ("README.md", "", "Enjoy!\n"),
    )  # fmt: skip
    expected = [["README.md"], ["total"], ["welcome"], ["logging", "unused"], ["parse"], ["greet"]]
    assert list(map(sorted, titles(change))) == expected
    tree = block_on(change.without(p for p in parts_of(change) if p[0].title != "parse"))
    assert git("diff", "--name-only", "HEAD~", tree) == "lib.py"
    assert git("show", f"{tree}:lib.py") + "\n" == LIBRARY.replace(*FAST[1:])


def test_equal_names_in_two_modules_are_not_the_same_thing():
    code = "import time\n\n\ndef work():\n    time.sleep(2)\n"
    change = change_of(("a.py", "2", "1"), ("b.py", "2", "3"), files={"a.py": code, "b.py": code})
    assert titles(change) == [{"work"}, {"work"}]


def test_two_callees_stay_together_where_nothing_checks_the_result():
    files = {"lib.py": f"{LIBRARY}\n\ndef main():\n    return parse(greet('you'))\n"}
    change = change_of(FAST, NEEDLESS, files=files)
    assert (len(titles(change)), len(titles(change, joins_callees=True))) == (2, 1)


def test_bytes_and_modes_are_kept():
    old = b"\xef\xbb\xbfA = 1; C = 1\r\n\x0c\r\nB = '\xc3\xa9'\r\nD = 1"
    repository({"a.py": old, "binary": b"\0a", "tool": "tool\n", "broken.py": "def (\n"})
    write({"a.py": old.replace(b"1", b"2") + b"\r\nE = 1", "binary": b"\0b"})
    Path("tool").chmod(0o755)
    git("commit", "-qam", "First")
    write({"broken.py": "def ((\n"})
    git("commit", "-qam", "Second")
    found = block_on(Repository.find(Path()))
    change = block_on(Change.between(found, *git("rev-parse", "HEAD~2", "HEAD").split()))
    parts = parts_of(change)
    assert titles(change) == [{"A"}, {"D"}, {"E"}, {"binary"}, {"broken.py"}, {"tool"}]
    assert block_on(change.without(parts)) == git("rev-parse", "HEAD~2^{tree}")
    git("read-tree", "--reset", "-u", block_on(change.without(parts[1:2])))
    assert Path("a.py").read_bytes() == old.replace(b"1", b"2", 2) + b"\nE = 1"


def test_the_blocks_of_real_code_add_up_to_it_and_each_stands_alone():
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    for file in random.Random(0).sample(files, 12):
        blocks = split(file.name, file.read_bytes(), ())
        assert b"".join(block.text for block in blocks) == file.read_bytes()
        statements = sum(len(ast.parse(block.text).body) for block in blocks)
        assert statements == len(ast.parse(file.read_bytes()).body)
