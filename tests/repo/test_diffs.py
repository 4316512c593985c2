"""Unified diffs as models write them, and the exactness of `write` and `edit`."""

import difflib
import os
import re
import subprocess
from contextlib import nullcontext
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import git, repository, write

from branchwise import edits
from branchwise.models import fences
from branchwise.repo import summaries

CODE = "def f(x):\n    y = x\n\n    return y\n\n\ndef g(x):\n    y = x\n\n    return y\n"
FIXED = CODE.replace("g(x):\n    y = x", "g(x):\n    y = -x")
HEADER = "--- a/a.py\n+++ b/a.py\n"
HUNK = " def g(x):\n-    y = x\n+    y = -x\n \n     return y\n"
SHORT = "-    y = x\n+    y = -x\n"


def objection(path):
    return f"{path} is protected" if path.startswith("test") else None


def files():
    found = (p for p in Path().rglob("*") if p.is_file() and ".git" not in p.parts)
    return {str(path): path.read_bytes() for path in found}


def patched(diff):
    changes = edits.parse_diff(diff.split("\n"), files(), None)
    return edits.apply(Path.cwd(), changes, objection)


@pytest.mark.parametrize(
    "diff",
    [
        f"diff --git a/a.py b/a.py\nindex 12..34 100644\n{HEADER}@@ -7,4 +7,4 @@\n{HUNK}",
        f"diff --git a/a.py b/a.py\n@@ -7,4 +7,4 @@\n{HUNK}",
        f"{HEADER}@@ -70,1 +3,99 @@\n{HUNK}\n\n",
        f"{HEADER}@@ ... @@\n{HUNK}",
        f"{HEADER}{HUNK}",
        f"--- a.py\n+++ a.py\n@@\n{HUNK}".replace("\n", "\r\n"),
        f"--- a.py.orig\t2024-01-01 10:00:00\n+++ ./a.py\t2024-01-01 10:00:01\n@@\n{HUNK}",
        f"diff -ru old/a.py new/a.py\n--- old/a.py\n+++ new/a.py\n@@\n{HUNK}",
        f"```diff\n{HEADER}@@\n{HUNK}```\n",
        f"{HEADER}@@\ndef g(x):\n{SHORT}\n    return y",
        f"{HEADER}@@ -8 +8 @@\n{SHORT}",
        f"{HEADER}@@ -5 +5 @@ def g(x):\n{SHORT}",
        f"{HEADER}@@\n def g(x):\n-  y = x\n+  y = -x\n",
        f"{HEADER}@@ -7,0 +8 @@\n+    y = -x\n@@ -8 +8,0 @@\n-    y = x\n",
        f"*** Begin Patch\n*** Update File: a.py\n@@ def g(x):\n{SHORT}*** End Patch\n",
        f"apply_patch <<EOF\n*** Begin Patch\n*** Update File: a.py\n{HUNK}*** End Patch\nEOF",
    ],
)
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_diffs_that_apply(diff, ending):
    write({"a.py": CODE.replace("\n", ending).encode()})
    patched(diff)
    assert files() == {"a.py": FIXED.replace("\n", ending).encode()}


@pytest.mark.parametrize("options", [[], ["-U0"], ["--no-prefix"], ["--no-renames"]])
def test_what_git_prints_gives_what_git_had(options):
    before = {"a.py": CODE, "gone.txt": "x\n", "a/old.py": CODE * 3, "same.sh": "true\n"}
    before |= {"open.txt": "a\nb", "shut.txt": "a\n", "q.sql": "-- a\nb\n", "run": "exit\n"}
    repository(before | {"café x.txt": b"\xef\xbb\xbfa\r\nb\r\n"})
    git("mv", "a/old.py", "a/new.py")
    git("mv", "same.sh", "moved.sh")
    git("rm", "gone.txt")
    after = {"a.py": FIXED, "a/new.py": CODE * 2 + FIXED, "b/new.txt": "new", "empty": ""}
    after |= {"open.txt": "a\nb\n", "shut.txt": "a", "q.sql": "++ a\nb\n"}
    write(after | {"café x.txt": b"\xef\xbb\xbfc\r\nb\r\nd\r\n"})
    os.chmod("run", 0o755)
    git("add", ".")
    git("diff", "--cached", "--output=../diff", *options)
    tree = git("write-tree")
    git("reset", "--hard")
    patched(Path("../diff").read_bytes().decode())
    git("add", ".")
    assert git("diff", "--cached", tree) == ""


LINES = st.lists(st.sampled_from(["a\n", "b\n", "\n", "  c\n", "-- d\n", "@@\n"]), max_size=12)


@settings(max_examples=150)
@given(LINES, LINES, st.integers(0, 3))
def test_a_right_diff_of_repetitive_lines_is_exact(old, new, context):
    write({"a.txt": "".join(old)})
    if old != new:
        patched("".join(difflib.unified_diff(old, new, "a/a.txt", "b/a.txt", n=context)))
    assert Path("a.txt").read_text() == "".join(new)


def test_begin_patch_adds_moves_and_deletes():
    write({"a.py": CODE, "gone": "x"})
    os.chmod("a.py", 0o755)
    done = patched(
        "*** Begin Patch\n*** Add File: n/new.txt\n+a\n\n+b\n*** Delete File: gone\n"
        f"*** Update File: a.py\n*** Move to: b.py\n@@\n{HUNK}@@\n+z = 1\n*** End Patch"
    )
    assert done == ["Created n/new.txt.", "Deleted gone.", "Renamed a.py to b.py."]
    assert files() == {"n/new.txt": b"a\n\nb\n", "b.py": f"{FIXED}z = 1\n".encode()}
    assert os.access("b.py", os.X_OK)


@pytest.mark.parametrize(
    ("diff", "why"),
    [
        (
            f"{HEADER}@@\n def g(x):\n-    y = 2 * x\n+    y = 0\n",
            "(?s)Hunk 1 of a.py.*8:     y = x",
        ),
        (f"{HEADER}@@ -5 +5 @@\n{SHORT}", "2 places, at lines 2, 8"),
        (f"{HEADER}@@\n+z = 1\n", "no place"),
        (f"{HEADER}@@ -2 +2 @@ def g(x):\n{SHORT}", "2 places"),
        (f"{HEADER}@@ -2,0 +3 @@ def g(x):\n+    z = 1\n", "above its heading"),
        ("--- a/a.py\n+++ /dev/null\n@@ -1 +0,0 @@\n-other\n", "not that file's text"),
        ("--- a/b.txt\n+++ /dev/null\n@@\n-2\n--- c\n+++ c\n-1\n+2\n", "not that file's text"),
        ("--- a/typo/a.py\n+++ b/typo/a.py\n@@ -1,0 +2 @@\n+x\n", "no file typo/a.py"),
        ("*** Update File: typo.py\n@@\n+x\n", "no file typo.py"),
        ("--- /dev/null\n+++ b/n\n@@\n+x\nThat is all.\n", "unclear whether `That is all.`"),
        ("--- /dev/null\n+++ b/n\n@@ -0,0 +1 @@\n+x\ny\n+z\n", "unclear whether `y`"),
        (f"{HEADER}@@\n def g(x):\n", "no line that begins with"),
        (f"{HEADER}@@\n def g(x):\n-    y = x\n+    # ... rest unchanged\n", "left out"),
        (f"--- a/c.py\n+++ b/c.py\n@@\n{SHORT}", "no file c.py"),
        ("--- /dev/null\n+++ b/a.py\n@@\n+x\n", "exists already"),
        ("diff --git a/a.py b/b.txt\nrename from a.py\nrename to b.txt\n", "exists already"),
        ("--- a/test.py\n+++ /dev/null\n", "protected"),
        ("diff --git a/test.py b/c.py\nrename from test.py\nrename to c.py\n", "protected"),
        ("--- /dev/null\n+++ b/../out\n@@\n+x\n", "inside the project"),
        ("diff --git a/l b/l\nnew file mode 120000\n--- /dev/null\n+++ b/l\n@@\n+/\n", "a link"),
    ],
)
def test_a_diff_that_fails_changes_no_file(diff, why):
    write({"a.py": CODE, "b.txt": "1\n", "test.py": "pass\n"})
    before = files()
    with pytest.raises(edits.Rejected, match=why):
        patched(f"--- a/b.txt\n+++ b/b.txt\n@@\n-1\n+2\n{diff}")
    assert files() == before


@pytest.mark.parametrize(
    "reply",
    [
        f"I negated it.\n```diff\n{HEADER}@@\n{HUNK}```\nTry:\n```python\ndef test(): g(1)\n```",
        f"```\n{HEADER}@@\n{HUNK}```",
        f"Here:\n\n{HEADER}@@\n{HUNK}\n- It is negated now.\n",
        f"In `a.py`:\n```diff\n{HUNK}```",
        f"```diff\n@@\n{HUNK}```",
        f"*** Begin Patch\n*** Update File: a.py\n@@\n{HUNK}*** End Patch\nThat is all.",
        f"```diff\n-old\n+new\n```\n```python\n{FIXED}```",
        f"a.py\n```python\n{FIXED}```\nThat is:\n```diff\n{HEADER}@@\n{HUNK}```",
    ],
)
def test_a_diff_in_a_reply_is_applied_once(reply):
    assert edits.applied_to(CODE, edits.parse(reply, ["a.py"], "a.py")) == FIXED


def test_a_fence_in_a_diff_and_a_diff_in_a_file_are_only_text():
    write({"a.md": "```\na\n```\n"})
    diff = "--- a/a.md\n+++ b/a.md\n@@\n ```\n-a\n+```\n+b\n ```\n"
    reply = (
        f"```diff\n{diff}```\nfix.patch\n```diff\n{HEADER}```\nb.py\n```py\n'''\n{HEADER}'''\n```"
    )
    edits.apply(Path.cwd(), edits.parse(reply, ["a.md"], None), objection)
    wanted = {"a.md": "```\n```\nb\n```\n", "fix.patch": HEADER, "b.py": f"'''\n{HEADER}'''\n"}
    assert files() == {path: text.encode() for path, text in wanted.items()}


def test_a_diff_is_no_part_of_the_summary():
    reply = f"I negated it.\n{HEADER}@@ -7 +7 @@\n{HUNK}\nThat is all."
    assert summaries.beside_code(reply) == "I negated it.\nThat is all."


def test_a_diff_of_a_file_that_tools_have_edited_is_a_quotation():
    (change,) = edits.parse(f"```diff\n{HEADER}@@\n{HUNK}```", ["a.py"], None)
    assert (change.is_quotation(["a.py"]), change.is_quotation(["b.py"])) == (True, False)


PARTS = st.sampled_from(
    [
        "\n",
        "\r\n",
        "\r",
        "\t",
        "    ",
        "\f",
        "# Licence",
        "```",
        "1|",
        "def f(): pass",
        "é",
        "\ufeff",
    ]
)


@settings(max_examples=300)
@given(st.lists(PARTS).map("".join), st.lists(PARTS).map("".join))
def test_write_stores_what_it_was_given_or_says_what_differs(old, new):
    write({"a.py": old.encode()})
    answer = edits.write(Path.cwd(), "a.py", new, objection)
    stored = Path("a.py").read_bytes().decode()
    assert ("Wrote" in answer) == (stored == new)
    if "BOM" in answer:
        assert old[0] == stored[0] == "\ufeff"
        stored = stored[1:]
    if "line endings" in answer:
        assert "\r" in old
        assert "\r" in stored
        stored = "\n".join(fences.split(stored))
    assert stored == new


@pytest.mark.parametrize(
    ("old", "new", "stored", "said"),
    [
        (CODE.encode(), "def g(x): ...", b"def g(x): ...", " It no longer has f."),
        (b"a\nb\n", "# It is as it was.\n", b"# It is as it was.\n", ""),
        (CODE.encode(), "def g(x):\n  pass", b"def g(x):\n  pass", " It no longer has f."),
        (b"\xef\xbb\xbf1\n", "", b"", ""),
        (CODE.encode(), "def f(x):\n    return 1\n# ... rest unchanged\n", None, None),
        (b"1\n", "\0", None, None),
        (b"1\n", "\ud800", None, None),
    ],
)
def test_what_write_answers(old, new, stored, said):
    write({"a.py": old})
    if said is None:
        with pytest.raises(edits.Rejected):
            edits.write(Path.cwd(), "a.py", new, objection)
    else:
        assert edits.write(Path.cwd(), "a.py", new, objection) == f"Wrote a.py.{said}"
    assert Path("a.py").read_bytes() == (old if said is None else stored)


def test_edit_says_when_it_did_not_put_in_just_the_new_text():
    write({"a.py": b"if a:\r\n\tb = 1  # why\r\n"})
    fitted = edits.substitute(Path.cwd(), "a.py", "    b = 1", "    b = 2", objection)
    assert fitted.endswith("fitted in:\n2|\tb = 2  # why")
    assert edits.substitute(Path.cwd(), "a.py", "2", "3", objection) == "Changed a.py at line 2."
    assert "its CRLF" in edits.substitute(Path.cwd(), "a.py", "why", "why\nc = 1", objection)


@pytest.mark.parametrize(
    ("old", "new", "stored", "said"),
    [
        (b"1\r\n", "2\n3\n", b"2\r\n3\r\n", "Stored a, but not as given. It keeps its CRLF line"),
        (b"1\r\n", "1\n", b"1\r\n", "Nothing changed in a. It keeps its CRLF line endings."),
        (b"\xef\xbb\xbf1\r\n", "1\n", b"\xef\xbb\xbf1\r\n", "Nothing changed in a. It keeps"),
        (b"\xe9 1\n", "\ufffd 2\n", b"\xe9 2\n", "Stored a, but not as given. It keeps its bytes"),
    ],
)
def test_write_says_what_it_stored_differently_and_how_to_convert_it(old, new, stored, said):
    write({"a": old})
    answer = edits.write(Path.cwd(), "a", new, objection)
    assert (answer[: len(said)], Path("a").read_bytes()) == (said, stored)
    if "iconv" not in answer:
        for command in re.findall("`(.*?)`", answer):
            subprocess.run(command.replace("FILE", "a"), shell=True, check=True)
        assert Path("a").read_bytes() == new.encode()


@pytest.mark.parametrize(
    ("old", "hunk", "stored", "said"),
    [
        (None, "@@ -0,0 +1,2 @@\n+a\r\n+b\n", "a\r\nb\n", r"Created a, which did not exist\."),
        ("a\r\n", "@@\n-a\r\n+a\n", "a\r\n", r"Nothing changed in a\. It keeps its CRLF .*perl.*"),
        ("a\n", "@@\n-a\n+a\r\n", "a\n", r"Nothing changed in a\. It keeps its LF .*perl.*"),
        ("\ufeffa\n", "@@\n-\ufeffa\n+a\n", "\ufeffa\n", r"Nothing changed .* its BOM\. .*perl.*"),
        ("a\r\n", "@@\n-a\r\n+b\n", "b\r\n", r"Changed a\. It keeps its CRLF line endings\."),
        ("a\r\n", "@@\n-a\r\n+b\r\n", "b\r\n", r"Changed a\."),
    ],
)
def test_patch_says_what_it_stored_differently(old, hunk, stored, said):
    write({"a": old.encode()} if old else {})
    assert re.fullmatch(said, patched(f"--- a/a\n+++ b/a\n{hunk}")[0])
    assert files() == {"a": stored.encode()}


@pytest.mark.parametrize(
    ("has_counts", "below"),
    [
        (False, "```\n\nAnd:\n- this too\n```diff\n"),
        (False, "*** End Patch\nThat should do it.\n"),
        (False, "-- \n2.39.0\n\n"),
        (False, "Only in a: junk\n"),
        (True, "\n---\nThat is all.\n"),
        (True, "</patch>\n"),
    ],
)
def test_text_below_a_hunk_is_no_part_of_a_file(has_counts, below):
    write({"a": "1\n"})
    adding, changing = ("@@ -0,0 +1 @@", "@@ -1 +1 @@") if has_counts else ("@@", "@@")
    new, old = f"--- /dev/null\n+++ b/n\n{adding}\n+x\n", f"--- a/a\n+++ b/a\n{changing}\n-1\n+2\n"
    patched(new + below + old + below)
    assert files() == {"a": b"2\n", "n": b"x\n"}


def test_a_rule_below_a_diff_in_a_reply_is_no_part_of_a_new_file():
    reply = "--- /dev/null\n+++ b/n\n@@\n+x\n\n---\nThat adds it."
    edits.apply(Path.cwd(), edits.parse(reply, [], None), objection)
    assert files() == {"n": b"x\n"}


def test_a_new_files_line_needs_no_plus_if_the_count_includes_it():
    patched("--- /dev/null\n+++ b/n\n@@ -0,0 +1,2 @@\n+if x:\n    y\nDone.")
    assert files() == {"n": b"if x:\n    y\n"}


def test_a_heading_decides_only_if_one_match_lies_in_its_block():
    code = "class A:\n    x = 1\n    y = 2\n    x = 1\nclass B:\n    x = 1\nclass C:\n    x = 1\n"
    write({"a.py": code})
    for header in ("@@ class A:", "@@ -5 +5 @@ class A:", "@@ -9 +9 @@ class B:"):
        with pytest.raises(edits.Rejected, match="places"):
            patched(f"{HEADER}{header}\n-    x = 1\n+    x = 3\n")
    patched(f"{HEADER}@@ class B:\n-    x = 1\n+    x = 3\n")
    assert Path("a.py").read_text() == code.replace("B:\n    x = 1", "B:\n    x = 3")


@pytest.mark.parametrize("time", ["1970-01-01 00:00:00.0 +0000", "1969-12-31 19:00:00.0 -0500"])
def test_the_time_that_diff_gives_a_missing_file_deletes_it(time):
    write({"a": "1\n", "b": "1\n"})
    patched(
        f"--- a/a\t2026-01-01 00:00:00\n+++ b/a\t{time}\n@@ -1 +0,0 @@\n-1\n"
        f"--- a/b\t{time}\n+++ b/b\t{time}\n@@ -1 +1 @@\n-1\n+2\n"
    )
    assert files() == {"b": b"2\n"}


@pytest.mark.parametrize(
    ("comment", "is_refused"),
    [
        ("# Other settings", False),
        ("# Keep the imports", False),
        ("# Existing file", False),
        ("# Other settings go here", False),
        ("# ... and then the tests", False),
        ("# ... existing code ...", True),
        ("// ... other methods", True),
        ("/* rest of the file is the same */", True),
        ("# Remaining functions unchanged", True),
        ("# existing code here", True),
    ],
)
def test_the_literal_tools_refuse_only_an_unmistakable_placeholder(comment, is_refused):
    old, new = "a = 1\nb = 2\n", f"{comment}\na = 2\n"
    for use in (
        lambda: edits.write(Path.cwd(), "a.py", new, objection),
        lambda: edits.substitute(Path.cwd(), "a.py", old, new, objection),
        lambda: patched(f"{HEADER}@@\n-a = 1\n-b = 2\n+{comment}\n+a = 2\n"),
    ):
        write({"a.py": old})
        with pytest.raises(edits.Rejected, match="left out") if is_refused else nullcontext():
            use()
        assert Path("a.py").read_text() == (old if is_refused else new)
