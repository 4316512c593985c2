"""Reading the tasks of a queue, as people save them."""

import json
from pathlib import Path

import pytest
from support import write

from branchwise.engine.errors import InputError
from branchwise.jobs.solving.queue import tasks

ROW = {"instance_id": "a-2", "problem_statement": "Café\r\nis wrong.", "base_commit": "abc"}


def read(name, check="true"):
    return tasks.read(Path(name), check)


@pytest.mark.parametrize(
    "content",
    [
        json.dumps([ROW], indent=2),
        json.dumps(ROW).replace("base_commit", "Base Commit "),
        f"\ufeff{json.dumps(ROW)}\r\n\r\n",
        json.dumps(ROW, indent=2),
    ],
)
def test_an_instance_is_read_in_each_form(content):
    write({"tasks.json": content})
    wanted = {"id": "a-2", "text": "Café\nis wrong.", "base": "abc", "check": None, "error": ""}
    assert read("tasks.json") == ([wanted], False)


def test_nothing_of_the_answers_is_kept():
    secret = dict.fromkeys(["patch", "test_patch", "hints_text", "FAIL_TO_PASS"], "SECRET")
    write({"tasks.jsonl": json.dumps(ROW | secret)})
    entries, has_answers = read("tasks.jsonl")
    assert has_answers
    assert "SECRET" not in repr(entries)


def test_a_folder_gives_a_task_for_each_file_in_natural_order():
    names = {"10.md": "Ten.", "2.md": "\ufeffTwo.\r\n", "2.txt": "Other.", "é b.TXT": "Accent."}
    others = [".DS_Store", "shot.PNG", "old/1.md", "10.md~", "README.md", "desktop.ini", "a.json"]
    write(names | dict.fromkeys(others, "No task.") | {"wide.txt": "W".encode("utf-16")}, "bugs")
    entries = read("bugs").entries
    assert [(each["id"], each["text"]) for each in entries] == [
        ("2.md", "Two."), ("2.txt", "Other."), ("10", "Ten."), ("wide", ""), ("é b", "Accent."),
    ]  # fmt: skip
    assert "not UTF-8 text" in entries[3]["error"]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([ROW, ROW], "item 2: The id a-2 is used twice"),
        ([{"problem_statement": "x"}], "item 1: The field 'instance_id'"),
        ([ROW | {"problem_statement": " "}], "'problem_statement' is missing or empty"),
        ([ROW | {"check": ["pytest"]}], "'check' is not text"),
        ([], "holds no task"),
    ],
)
def test_a_file_with_no_usable_tasks_is_refused_with_the_cause(rows, cause):
    write({"tasks.json": json.dumps(rows)})
    with pytest.raises(InputError, match=cause):
        read("tasks.json")


def test_a_check_is_needed_only_where_a_task_has_none():
    own = ROW | {"instance_id": 7, "check": "make test"}
    write({"own.json": json.dumps([own]), "both.json": json.dumps([own, ROW])})
    assert read("own.json", None).entries[0]["check"] == "make test"
    with pytest.raises(InputError, match="The task a-2 has no check"):
        read("both.json", None)
