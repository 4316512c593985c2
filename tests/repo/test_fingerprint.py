"""Which changes count as the same, and how much of one another has."""

import asyncio
from pathlib import Path

import pytest
from support import git, repository, write

from branchwise.repo.fingerprint import fingerprint
from branchwise.repo.git.repository import Repository
from branchwise.repo.overlap import Overlap, overlap

SAME = [
    ("a.py", "x = ('a')\n", '# A remark.\n\nx="a"  # Another.\n'),
    ("a.py", "x = 1  # noqa\n", "\n# A remark.\nx = 1  # noqa\n"),
    ("a.js", "f('a', \"b\");\ng();\n", "// It's new.\nf('a', \"b\");  \n\n  // more\ng();\n"),
    ("a.go", "x := `a\nb`\nf()\ng()\n", "// New.\nx := `a\nb`\nf()\n\n// New.\ng()\n"),
    ("a.rs", "fn f<'a>(x: &'a u8) {\n}\n", "fn f<'a>(x: &'a u8) {\n    // New.\n}\n"),
    ("a.sh", "#!/bin/sh\necho 'a'\nb\n", "#!/bin/sh\n\n# New.\necho 'a' \nb\n"),
]
DIFFERENT = [
    ("a.py", "if a:\n b\nc\n", "if a:\n b\n c\n"),
    ("a.py", "x = '''\n'''\n", "x = '''\n# text\n'''\n"),
    ("a.py", "x = 1\n", "x = 1.0\n"),
    ("a.py", "x = 1\n", "x = 1  # type: ignore\n"),
    ("a.py", "x = 1  # noqa\nx = 1\n", "x = 1\nx = 1  # noqa\n"),
    ("a.py", "#!/bin/a\nx\n", "\n#!/bin/a\nx\n"),
    ("a.py", "print 1\n", "print 1\n\n"),
    ("a.py", "# /// script\n# a = 1\n# ///\n", "# /// script\n# a = 2\n# ///\n"),
    ("tests/data/a.py", "x\n", "x\n\n"),
    *((name, "a\n", "a\n\n# b\n") for name in ("a.txt", "a.yaml", "a.md", "Makefile")),
    ("a.js", "x = `a\nb`\n", "x = `a\n// text\nb`\n"),
    ("a.js", "x = `a\nb`\n", "x = `a \nb`\n"),
    ("a.js", "/* a */ x = `a\nb`\n", "/* a */ x = `a\n\nb`\n"),
    ("a.js", "x = <p>\n</p>\n", "x = <p>\n// text\n</p>\n"),
    ("a.js", "/*\n// a\nf()\n// */\n", "/*\n// */\nf()\n// */\n"),
    ("a.ts", "f()\n", "// @ts-ignore\nf()\n"),
    ("a.js", "// eslint-disable-next-line\nf()\n", "// eslint-disable-next-line\n\nf()\n"),
    ("a.go", "package a\n", "//go:build linux\npackage a\n"),
    ("a.go", "// Output:\n// 1\n// 2\n", "// Output:\n// 1\n// 3\n"),
    ("a.go", '// int a;\nimport "C"\n', '// int b;\nimport "C"\n'),
    ("a.rs", 'f(\'"\', "a\nb");\n', 'f(\'"\', "a\n\nb");\n'),
    ("a.rs", 'r#"a"b\nc"#\n', 'r#"a"b\n\nc"#\n'),
    ("a.rs", "/// assert!(a);\nfn f() {}\n", "/// assert!(b);\nfn f() {}\n"),
    ("a.java", 'x = """\na""";\n', 'x = """\n\na""";\n'),
    ("a.c", "#define A \\\nb\n", "#define A \\\n\nb\n"),
    ("a.c", "f();\n", "// a \\\nf();\n"),
    ("a.sh", "cat <<E\na\nE\n", "cat <<E\na\n# text\nE\n"),
    ("a.sh", "echo 'a\nb'\n", "echo 'a\n\nb'\n"),
    ("a.sh", "echo a\n", "echo a\r\n"),
    ("a.rb", "x = %q(a\nb)\n", "x = %q(a\n\nb)\n"),
    ("a.rb", "x\n", "# frozen_string_literal: true\nx\n"),
    ("a.c", "\0\n", "\0\n\n"),
]


def tree(files, *command):
    """Return the tree that HEAD has after these files are written and this git command is run."""
    write(files)
    git("add", ".")
    if command:
        git(*command)
    made = git("write-tree")
    git("read-tree", "--reset", "-u", "HEAD")
    return made


def ask(function, *trees):
    async def asking():
        return await function(await Repository.find(Path()), git("rev-parse", "HEAD"), *trees)

    return asyncio.run(asking())


@pytest.mark.parametrize(("path", "one", "other"), SAME + DIFFERENT)
def test_only_what_cannot_matter_is_ignored(path, one, other):
    repository({"README": "a\n"})
    is_equal = ask(fingerprint, tree({path: one})) == ask(fingerprint, tree({path: other}))
    assert is_equal == ((path, one, other) in SAME)


def test_modes_deletions_and_empty_files_count_and_a_file_with_only_a_new_comment_does_not():
    repository({"a.py": "x = 1\n", "empty.py": ""})
    trees = [
        tree({}),
        tree({}, "update-index", "--chmod=+x", "a.py"),
        tree({}, "rm", "-q", "a.py"),
        tree({}, "rm", "-q", "empty.py"),
        tree({"__init__.py": "# A remark.\n"}),
    ]
    digests = [ask(fingerprint, each) for each in trees]
    assert len(set(digests)) == len(trees)
    assert ask(fingerprint, tree({"a.py": "# A remark.\nx = 1\n"})) == digests[0]


@pytest.mark.parametrize(
    ("change", "other", "expected"),
    [
        ("a X Y c d", "a X Y c d", Overlap.WHOLE),
        ("a X Y c d", "a X new Y c d new", Overlap.WHOLE),
        ("a X Y c d", "a X Z c d", Overlap.PART),
        ("a X Y c d", "a b X Y c d", Overlap.PART),
        ("a X Y c d", "a Z c d", Overlap.NONE),
        ("X a b c d", "a b c d X", Overlap.NONE),
        ("a c d", "a c d new", Overlap.WHOLE),
        ("a c d", "a b c", Overlap.NONE),
        ("a b c d #", "a b c", Overlap.NONE),
    ],
)
def test_overlap(change, other, expected):
    def files(words):
        return {"a.py": "\n".join([*words.split(), ""])}

    repository(files("a b c d"))
    assert ask(overlap, tree(files(change)), tree(files(other))) == expected
