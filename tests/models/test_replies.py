import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT

from branchwise.models import fences
from branchwise.models.replies import before_the_cut, extract_code, json_values, without_reasoning

SHAPES = list(map(json.loads, (ROOT / "tests/fixtures/replies.jsonl").read_text().splitlines()))
PIECES = [
    "```",
    "```python",
    "~~~",
    "\n",
    "\r\n",
    "<think>",
    "</think>",
    '"""',
    "def f():",
    " ",
    "{",
    "[",
    "\0",
    "\ud800",
    "x",
]


@pytest.mark.parametrize("case", SHAPES, ids=lambda case: case["shape"])
def test_shapes(case):
    assert extract_code(case["reply"]) == case["code"]


def test_the_block_that_defines_what_the_tests_call_wins():
    reply = "```python\ndef double(x): ...\n```\nUse:\n```python\ndef main(): double(1)\n```"
    assert extract_code(reply, {"double"}) == "def double(x): ..."


def test_unfenced_code_between_prose():
    assert (
        extract_code("Here you go:\ndef f():\n    return 1\nThat is all!")
        == "def f():\n    return 1"
    )


def test_a_reasoning_tag_inside_a_program_is_kept():
    code = 'def strip(t):\n    return t.split("</think>")[-1]'
    assert extract_code(f"```python\n{code}\n```") == code


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=5), max_size=40).map("".join))
def test_any_reply_gives_code_or_none(reply):
    code = extract_code(reply)
    assert code is None or code.strip()
    assert len(list(json_values(reply))) <= 50


@given(
    st.text(),
    st.text("abc .,\n"),
    st.sampled_from(["```python", "```", "~~~py"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_fenced_code_comes_out_as_it_went_in(value, prose, fence, newline):
    code = f"def f():\n    return {value!a}"
    reply = f"{prose}\n{fence}\n{code}\n{fence[:3]}\n{prose}"
    assert extract_code(reply.replace("\n", newline)) == code


@pytest.mark.parametrize("piece", ["```\n", '```python\n"""\n', "{", "[", "(", "def f():\n"])
def test_degenerate_replies_end(piece):
    assert (extract_code(piece * 100_000) or "") in piece * 100_000
    assert list(json_values(piece * 100_000)) == []


DOUBLE = "def double(x):\n    return x * 2"
DRAFT = "```python\ndef double(x):\n    return x + 2\n```"


@pytest.mark.parametrize(
    "reply",
    [
        f"[THINK]Maybe\n{DRAFT}\nNo.[/THINK]```python\n{DOUBLE}\n```",
        f"[THINK]Hm.[/THINK]{DOUBLE}",
        f"Maybe\n{DRAFT}\nNo.[/THINK]\n{DOUBLE}",
        f"<think>One.</think>\n<think>{DRAFT}</think>{DOUBLE}",
        f"Maybe\n```python\ndef double(\n</think>\n```python\n{DOUBLE}\n```",
        f"Here is `double`: ```python\n{DOUBLE}\n```",
        f"Here: ```\n{DOUBLE}\n```",
        f"```python\n{DOUBLE}```",
        f"Sure! ```python\n{DOUBLE} ```\nOutput:\n```\n8\n```",
        f"```python\n{DOUBLE}```\nUse it so: ```python\nprint(double(4))```",
        f"```python\n{DOUBLE}``` That doubles it.",
        f"```python\n{DOUBLE}\n``` This doubles it.",
        f"```python\n{DOUBLE}\n``` Done.",
        f"```python\n{DOUBLE}``` Done! It doubles.",
        f"```python {DOUBLE}\n```",
        f"```python\n{DOUBLE}\n  ```\nDone.",
        f"```{DOUBLE}```".replace("```def", "```python def"),
    ],
)
def test_reasoning_and_fences_that_share_a_line(reply):
    assert extract_code(reply) == DOUBLE


@pytest.mark.parametrize(
    ("language", "content"),
    [
        ("python", 'HELP = """\n```\nrun it\n```\n"""'),
        ("python", 'HELP = """\nStart with\n```python\n"""'),
        ("python", 'HELP = """\n<think>\n</think>\n"""'),
        ("python", "# Strips ```\nQUOTES = '\"\"\"'\nFENCE = '```'"),
        ("python", 'def f():\n    """Use:\n\n    ```\n    f()\n    ```\n    """'),
        ("rust", "/// ```\n/// f();\n/// ```\nfn f() {}"),
        ("js", "/*\n```\nf()\n```\n*/\nf();"),
        ("sh", "cat <<'EOF'\n```\nhi\n```\nEOF"),
        ("yaml", "body: |\n  ```\n  hi\n  ```\nend: 1"),
        ("markdown", "# Use\n\n```sh\nrun\n```\n\nThen\n\n```\nout\n```\n\nEnd."),
        ("markdown", "# Use\n```\nrun\n```"),
    ],
)
@pytest.mark.parametrize("after", ["", "\n\nThen run:\n```\nmake\n```", "\nb.py\n```\nx\n```"])
def test_a_fence_within_a_fence_does_not_end_it(language, content, after):
    reply = without_reasoning(f"```{language}\n{content}\n```{after}")
    assert "\n".join(next(fences.find(fences.split(reply))).lines) == content


@given(st.lists(st.sampled_from(["```", "````", "~~~", "py", "\n", '"""', " ", "x"])).map("".join))
def test_what_is_fenced_is_found_again(text):
    wrapped = fences.fenced(text + "\n", "python")
    assert [fence.lines for fence in fences.find(wrapped.split("\n"))] == [text.split("\n")]
    assert fences.pieces(f"a\n{wrapped}\nb") == ["a\n", wrapped, "\nb"]


def test_only_closed_fences_survive_a_cut():
    assert extract_code(before_the_cut(f"```python\n{DOUBLE}\n```\n```python\ndef d(")) == DOUBLE
    assert before_the_cut(f'```python\n{DOUBLE}\nX = """\n```sh\nrun\n```\n"""\nY = ') == ""
