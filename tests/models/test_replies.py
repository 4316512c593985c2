import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT

from branchwise.models.replies import extract_code, json_values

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
