import contextlib
import os
import textwrap
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import write

from branchwise import edits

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


def allowed(path):
    return None


def edited(path, content, reply):
    write({path: content})
    edits.apply(Path.cwd(), edits.parse(reply, {path}, path), allowed)
    after = Path(path).read_bytes()
    return after if isinstance(content, bytes) else after.decode()


def whole(path, text, language=""):
    return f"{path}\n```{language}\n{text}\n```"


# Reading a reply


@pytest.mark.parametrize(
    ("heading", "info", "path"),
    [
        ("Makefile", "", "Makefile"),
        ("### `Dockerfile.dev`", "dockerfile", "Dockerfile.dev"),
        ("**.gitignore**", "bash", ".gitignore"),
        ("docs/my notes.md", "", "docs/my notes.md"),
        ("File: configure", "sh", "configure"),
        ("1. `go.mod` (new file):", "", "go.mod"),
        ("Create a Makefile that builds work.py:", "make", "Makefile"),
        ("Now add `data set/read me.txt`:", "text", "data set/read me.txt"),
        ("Put this in util.py, a new file.", "python", "util.py"),
        ("", 'python title="lib/b c.py"', "lib/b c.py"),
        ("", "js:web/app.js", "web/app.js"),
        ("Use functools.cache, as in Node.js:", "python", "work.py"),
        ("**Stack.push**", "python", "work.py"),
        ("Solution", "", "work.py"),
        ("", "makefile", None),
        ("Run work.py:", "sh", None),
        ("The output of work.py:", "text", None),
    ],
)
def test_the_file_that_is_meant(heading, info, path):
    found = edits.parse(f"{heading}\n```{info}\nx\n```", {"work.py"}, "work.py")
    assert [edit.path for edit in found] == ([path] if path else [])


def test_a_block_creates_a_file_of_any_name():
    names = ["Makefile", "configure", "a b/c d.txt"]
    reply = "".join(block("", "x", name) for name in names)
    assert [edit.path for edit in edits.parse(reply, {"work.py"}, "work.py")] == names


def test_reasoning_holds_no_edits():
    thought = block("def f(x):", "def wrong(x):")
    for reply in (f"<think>{thought}</think>", f"[THINK]{thought}[/THINK]", f"{thought}</think>\n"):
        assert applied(reply + block("compute(x)", "x")) == CODE.replace("compute(x)", "x")


def test_a_file_that_holds_fences():
    readme = "# Use\n\n```sh\nrun\n```\n\nIt prints\n\n```\nold\n```\n\nEnd.\n"
    new = readme.replace("old", "new")
    assert edited("README.md", readme, whole("README.md", new.strip())) == new
    assert edited("README.md", readme, block("```\nold", "```\nnew", "README.md")) == new


@pytest.mark.parametrize("title", ["Usage", "Install", "Reference"])
@pytest.mark.parametrize(
    ("search", "new"),
    [
        ("{0}\n{1}\nold", "{0}\n{1}\nnew"),
        ("{0}\n{1}", "Changed\n======="),
        ("old", "new\n\nLicence\n=======\nMIT"),
        ("Intro.\n\n{0}\n{1}\nold", "Intro."),
    ],
)
def test_an_underline_is_not_the_divider(title, search, new):
    search, new = (text.format(title, "=" * len(title)) for text in (search, new))
    page = f"Intro.\n\n{title}\n{'=' * len(title)}\nold\n"
    assert edited("a.rst", page, block(search, new, "a.rst")) == page.replace(search, new)


# Matching


@pytest.mark.parametrize(
    ("path", "content", "search", "new", "expected"),
    [
        (
            "a.py",
            "def f(x):\n\tif x:\n\t\treturn 1\n",
            "    if x:\n        return 1",
            "    if x:\n        for y in x:\n            return y\n    return 0",
            "def f(x):\n\tif x:\n\t\tfor y in x:\n\t\t\treturn y\n\treturn 0\n",
        ),
        (
            "a.go",
            "func f() {\n\tfor {\n\t\tg()\n\t}\n}\n",
            "g()",
            "if a {\n  if b {\n    g()\n  }\n}",
            "func f() {\n\tfor {\n\t\tif a {\n\t\t\tif b {\n\t\t\t\tg()\n\t\t\t}\n\t\t}\n\t}\n}\n",
        ),
        (
            "a.py",
            "a = f(1,  2)  # why\n\n# note\nb = 2  # bytes\n",
            "a = f(1, 2)\nb = 2",
            "a = f(1, 2)\nb = 3",
            "a = f(1,  2)  # why\n\n# note\nb = 3  # bytes\n",
        ),
        ("a.c", "n=1; /* old */\n", "n = 1; // odl", "n = 2; // odl", "n = 2; /* old */\n"),
        ("a.py", "n = 1  # old\n", "n = 1", "n = 2  # new", "n = 2  # new\n"),
        ("a.py", "n = 1\nm = 1\n", "# made up\nn = 1", "# made up\nn = 2", "n = 2\nm = 1\n"),
        ("a.py", "a()\n# on b\nb()\nc()\n", "a()\nb()\nc()", "a()\nc()", "a()\n# on b\nc()\n"),
    ],
)
def test_spacing_and_comments_may_differ(path, content, search, new, expected):
    assert edited(path, content, block(search, new, path)) == expected


@pytest.mark.parametrize(
    ("content", "search"),
    [
        ("total = price * count + 1", "total = price * count - 1"),
        ("total = price * count + 1", "total = price * count"),
        ("max = 10", "x = 1"),
        ("self.x = 1", "x = 1"),
        ("# x = 1", "x = 1"),
        ('x = "a  b"', 'x = "a b"'),
        ('x = "a # b"', 'x = "a # c"'),
        ("x = a // 2", "x = a // 3"),
        ("if a:\n    b()\nc()", "if a:\n    b()\n    c()"),
        ("a()\ncheck()\nb()", "a()\nb()"),
        ("x = 1  # width\nx = 2  # height", "x = 1  # height"),
    ],
)
def test_other_code_is_never_overwritten(content, search):
    with pytest.raises(edits.Rejected, match="matches nothing"):
        applied(block(search, "y = 0"), content)


# Bytes


def test_bytes_that_are_not_utf8():
    saved = b"# caf\xe9\nA = '\xe0 la cr\xe8me'\nB = '\xe8'\n"
    wanted = saved.replace(b"A =", b"A = 2 *")
    shown = wanted.decode(errors="replace")
    change = block("A = '\ufffd la cr\ufffdme'", shown.split("\n")[1])
    assert edited("a.py", saved, change) == edited("a.py", saved, whole("a.py", shown)) == wanted
    with pytest.raises(edits.Rejected, match="not UTF-8, so `ü`"):
        applied(block("B = '\ufffd'", "B = 'ü'"), saved)


@pytest.mark.parametrize(
    "new",
    [
        "A = ['\ufffd']",
        "A = ['\ufffd', '\ufffd', '\ufffd']",
        "A = ('\ufffd', '\ufffd')",
        "A = ['\ufffd', '\ufffd']\nB = '\ufffd'",
    ],
)
def test_a_byte_that_is_not_utf8_is_never_guessed(new):
    saved = b"A = ['\xe0', '\xe8']\n"
    with pytest.raises(edits.Rejected, match="cannot be moved or copied"):
        applied(block("A = ['\ufffd', '\ufffd']", new), saved)
    assert Path("a.py").read_bytes() == saved


OTHER_LINES = [b"", b"\x0c", b"\t", b"\tx = 1  ", b"# caf\xe9", b"\xe2\x82", "é\u2028\x85".encode()]
ENDS = st.sampled_from([b"\n", b"\r\n"])
STRETCHES = st.lists(st.tuples(st.sampled_from(OTHER_LINES), ENDS).map(b"".join), max_size=5).map(
    b"".join
)


@settings(max_examples=60)
@given(st.sampled_from([b"", b"\xef\xbb\xbf"]), STRETCHES, ENDS, STRETCHES, st.booleans())
def test_bytes_outside_an_edit_never_change(bom, before, end, after, is_open):
    saved = bom + before + b"\tna\xefve = old" + end + after
    saved = saved.rstrip(b"\r\n") if is_open else saved
    wanted = saved.replace(b"old", b"new")
    for margin in ("\t", "    "):
        change = block(f"{margin}na\ufffdve = old", f"{margin}na\ufffdve = new", "a.c")
        assert edited("a.c", saved, change) == wanted
    for tool, arguments in [
        (edits.substitute, ("old", "new")),
        (edits.write, (wanted.decode("utf-8-sig", "replace").replace("\r\n", "\n"),)),
    ]:
        write({"a.c": saved})
        tool(Path.cwd(), "a.c", *arguments, allowed)
        assert Path("a.c").read_bytes() == wanted


def test_a_rewrite_keeps_the_header_tabs_and_form_feeds():
    saved = "# Licence\n\nall: a\n\tcc a\n\f\nclean:\n\trm a\n"
    reply = whole("Makefile", "all: a\n    cc -O2 a\n\nclean:\n    rm a")
    assert edited("Makefile", saved, reply) == saved.replace("cc a", "cc -O2 a")


# What a reply leaves out

MODULE = '''"""Stacks."""

import os

LIMIT = 3


def _home():
    return os.getcwd()


class Stack(Base):
    size = 0

    def push(self, item):
        self.check()
        self.size += 2

    @property
    def top(self):
        """The last."""
        return 0

    @top.setter
    def top(self, item):
        self.item = item


def make():
    return Stack()


if __name__ == "__main__":
    make()
'''
PUSH = "def push(self, item):\n    self.check()\n    self.size += 1"
INDENTED = textwrap.indent(PUSH, "    ")


@pytest.mark.parametrize(
    "code",
    [
        PUSH,
        INDENTED,
        PUSH.replace("    ", "\t"),
        f"{PUSH}\n\n# ... rest unchanged",
        f"class Stack:\n{INDENTED}",
        f"class Stack(Base):\n    # ... existing code ...\n\n{INDENTED}\n\n    # other methods",
        f"class Stack:\n    ...\n{INDENTED}\n\ndef make(): ...",
        f"class Stack:\n{INDENTED}\n\ndef make():\n    # unchanged",
        f"import os\n\n{PUSH}\n\nprint(make())",
        f"{PUSH.replace('1', '2')}\n```\nshould be\n```python\n{PUSH}",
        MODULE.replace("+= 2", "+= 1"),
        MODULE.replace("+= 2", "+= 1").replace("def _home():\n    return os.getcwd()", ""),
        MODULE.replace("+= 2", "+= 1").replace("LIMIT = 3", ""),
        MODULE.replace("+= 2", "+= 1").partition("if __name__")[0],
    ],
)
def test_python_is_merged(code):
    assert edited("a.py", MODULE, f"```python\n{code}\n```") == MODULE.replace("+= 2", "+= 1")


@pytest.mark.parametrize(
    ("code", "old", "new"),
    [
        ("def top(self):\n    return 1", "return 0", "return 1"),
        ("@top.setter\ndef top(self, item):\n    self.item = 1", "= item", "= 1"),
        ("LIMIT = 4", "LIMIT = 3", "LIMIT = 4"),
        ("import os, re", "import os\n", "import os\nimport re\n"),
        ("def pop(self):\n    pass", "= item\n", "= item\n\n    def pop(self):\n        pass\n"),
        ("def new():\n    pass", "Stack()\n", "Stack()\n\n\ndef new():\n    pass\n"),
    ],
)
def test_each_kind_of_definition_merges(code, old, new):
    assert edited("a.py", MODULE, whole("a.py", code)) == MODULE.replace(old, new)


@pytest.mark.parametrize(
    "code",
    [
        "TABLE = [late()]\n\ndef first():\n    return TABLE[0]",
        "SIZE = late()\n\ndef first():\n    return SIZE",
        "def first():\n    return SIZE\n\ndef seven():\n    return 7\n\nSIZE = seven()",
        "def twice(f):\n    return lambda: f() + 6\n\n@twice\ndef first():\n    return 1",
    ],
)
def test_a_merged_statement_stands_below_what_it_needs(code):
    module = "SIZE = 1\n\ndef first():\n    return 0\n\ndef late():\n    return LAST\n\nLAST = 7\n"
    names = {}
    exec(edited("a.py", module + "RESULT = first()\n", whole("a.py", code)), names)
    assert names["RESULT"] == 7


def test_a_definition_merges_into_a_file_of_any_size():
    module = "".join(f"def f{n}():\r\n\treturn {n}\r\n\r\n" for n in range(500))
    changed = edited("a.py", module, whole("a.py", 'def f9():\n    return """\n  a"""'))
    assert changed == module.replace("return 9\r", 'return """\r\n  a"""\r')


SOURCES = {
    "a.js": ("function a() {\n  return 1;\n}", "export const b = () => {\n  return 2;\n};"),
    "a.cjs": ("exports = {\n  a: () => 1,", "  b: function () {},\n};"),
    "a.mjs": ("function a() {\n  return 1;\n}", "app.listen(80);"),
    "a.ts": ("class A {\n  one() {\n    go(1);\n  }\n}", "interface B {\n  two: number;\n}"),
    "a.c": ("int a(void) {\n  return 1;\n}", "static char *\nb(int n)\n{\n  return 0;\n}"),
    "a.go": ("func A() int {\n\treturn 1\n}", "func (s *S) b() {\n\tg()\n}"),
    "a.rs": ("pub fn a() -> u8 {\n    1\n}", "fn b<T>(t: T) {}"),
    "A.java": ("class A {\n  int a() { return 1; }", "  private void b() throws E {\n  }\n}"),
    "a.rb": ("def a\n  1\nend", "def self.b\n  2\nend"),
    "a.sh": ("a() {\n  echo 1\n}", "b() {\n  echo 2\n}"),
    "Makefile": ("a:\n\techo 1", "b:\n\techo 2"),
    "a.toml": ("a = 1", "b = 2"),
    "a.md": ("# A\n1", "# B\n2"),
}


@pytest.mark.parametrize("path", SOURCES)
def test_other_languages_are_rewritten_whole_or_not_at_all(path):
    first, second = SOURCES[path]
    saved, fixed = f"{first}\n\n{second}\n", first.replace("1", "3")
    for rest in ("", "\n// ... existing code ...", "\n/* rest of the file is the same */"):
        with pytest.raises(edits.Rejected, match="SEARCH and REPLACE"):
            edited(path, saved, whole(path, fixed + rest))
    assert edited(path, saved, whole(path, f"{fixed}\n\n{second}")) == saved.replace("1", "3")
    assert edited(path, saved, block(second, "", path)).strip() == first


@pytest.mark.parametrize(
    "placeholder",
    [
        "...",
        "# ...",
        "# ... rest unchanged",
        "# (same as before)",
        "# existing code here",
        "# Rest of the function",
        "pass  # unchanged",
        "# keep the previous logic",
    ],
)
def test_a_placeholder_in_a_body_or_a_block_is_refused(placeholder):
    new = f"def push(self, item):\n    {placeholder}\n    self.size += 1"
    for reply in (whole("a.py", new), block(PUSH.replace("1", "2"), new)):
        with pytest.raises(edits.Rejected, match="left out"):
            edited("a.py", MODULE, reply)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("import re\n\ndef f(x):\n    return re.sub('a', '', x)\n", "def f(x):\n    return x\n"),
        ("n = int(input())\nm = n * n\nprint(m)\n", "print(int(input()) ** 2)\n"),
        ("def f(x):\n    a = 1\n    b = 2\n", "def f(x: tuple[int, ...]):\n    return x[..., 0]\n"),
        ("def f(x):\n    a = 1\n", "def f(x):\n    # Leave x unchanged.\n    a = list(x)\n"),
        (
            "def f(x):\n    a = 1\n    b = 2\n",
            "def f(x):\n    # Same as sum(x), but exact\n    g()\n",
        ),
        ("def f(:\n    pass\n", "def f():\n    pass\n"),
    ],
)
def test_an_honest_rewrite(old, new):
    assert applied(whole("a.py", new), old) == new


def test_a_placeholder_at_the_margin_may_stand_for_the_end_of_a_function():
    with pytest.raises(edits.Rejected, match="left out"):
        applied(whole("a.py", "def f(x):\n    total = x\n# ... rest unchanged"))


def test_an_import_from_another_place_replaces_the_old_one():
    error = "class E(Exception): pass\n"
    new = applied(whole("a.py", f"from c import b\n{error}"), f"from a import b\n{error}{CODE}")
    assert new == f"from c import b\n{error}{CODE}"


def test_a_method_of_two_classes_is_not_guessed():
    both = "".join(f"class {c}:\n    def run(self):\n        return 1\n" for c in "AB")
    with pytest.raises(edits.Rejected, match=r"A\.run at line 2, B\.run at line 5"):
        applied(whole("a.py", "def run(self):\n    return 2"), both)


def test_a_method_of_two_classes_goes_to_the_clearly_similar_one():
    other = "class Queue:\n    def push(self, item):\n        pass\n"
    assert applied(whole("a.py", PUSH), MODULE + other) == MODULE.replace("+= 2", "+= 1") + other


def test_a_changed_call_replaces_the_one_that_it_resembles():
    script = "def g(x):\n    return x\n\n\nprint(g(1), 2)\n"
    fixed = script.replace("2)", "3)")
    assert applied(whole("a.py", fixed), "import os\n" + script) == "import os\n" + fixed


# An agent's tools


def test_substitute():
    write({"a.py": CODE.replace("\n", "\r\n")})
    substitute = lambda *arguments: edits.substitute(Path.cwd(), *arguments, allowed)
    assert substitute("a.py", "(x)\n    return", "(x)\n    check()\n    yield").endswith(
        "at line 3. It keeps its CRLF line endings."
    )
    assert "at line 2." in substitute("a.py", "total=compute( x )", "total = x")
    wanted = CODE.replace("compute(x)\n    return", "x\n    check()\n    yield")
    assert Path("a.py").read_bytes().decode() == wanted.replace("\n", "\r\n")
    assert substitute("new/b.txt", "", "a\r\nb") == "Wrote new/b.txt."
    assert Path("new/b.txt").read_bytes() == b"a\r\nb"
    for arguments, why in [
        (("a.py", "(x):", "():"), "2 places, at lines 1, 7"),
        (("a.py", "yield totals + 1", ""), "nearest are:\n3:     check..\n4:     yield total"),
        (("a.py", "", "x"), "exists already"),
        (("c.py", "x", "y"), "does not exist"),
        (("a.py", "check", "check"), "as it is"),
    ]:
        with pytest.raises(edits.Rejected, match=why):
            substitute(*arguments)


def test_write():
    edits.write(Path.cwd(), "a.py", CODE + "# ... rest unchanged\r\n\n", allowed)
    assert Path("a.py").read_bytes().decode() == CODE + "# ... rest unchanged\r\n\n"
    write({"a.py": CODE})
    edits.write(Path.cwd(), "a.py", "def g(x):\n    return 1\n", allowed)
    assert Path("a.py").read_text() == "def g(x):\n    return 1\n"
    with pytest.raises(edits.Rejected, match="protected"):
        edits.write(Path.cwd(), "a.py", CODE, lambda path: "it is protected")
