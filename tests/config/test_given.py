"""Whether a task or a goal is text, a file, or a mistyped path."""

import os

import pytest
from support import write

from branchwise.config.files import given
from branchwise.engine.errors import InputError


@pytest.fixture(autouse=True)
def files(own_folder):
    names = ["task.md", "my task.md", "spec.yaml", "requirements.txt", "configure"]
    names += ["tasks/first one.md", "my tasks/two.md", "src/long_module_name.py"]
    write(dict.fromkeys(names, "From the file.\n"))
    os.symlink("gone", "dangling")


def task(argument):
    return given(argument, "the task", 10_000)


@pytest.mark.parametrize("path", ["task.md", "my task.md", "./tasks/first one.md", "configure"])
def test_a_file_is_read(path):
    assert task(path) == "From the file."


@pytest.mark.parametrize(
    "text",
    [
        "Update requirements.txt",
        "Do task.md",
        "Follow my task.md and then write it all down in NOTES.md",
        "Fix src/long_module_name.py",
        "src/long_module_name.py must not read requirements.txt",
        "src/ faster",
        "./configure ignores requirements.txt",
        "/health returns 500",
        "更新requirements.txt",
        "faster",
        "Faster.",
        "Update\nNOTES.md",
        pytest.param("x" * 5000 + ".md", id="long"),
    ],
)
def test_text_is_taken_as_it_is(text, caplog):
    assert task(text) == text
    assert not caplog.messages


@pytest.mark.parametrize(
    "text",
    ["Create NOTES.md", "tokens/s", "Node.js", "task", "tasks", "src/long_module_name.py:12"],
)
def test_text_that_might_be_a_path_gets_a_warning(text, caplog):
    assert task(text) == text
    assert f"No file is named {text!r}" in caplog.text


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("taks.md", "Did you mean task.md?"),
        ("my taks.md", "Did you mean my task.md?"),
        ("spec.yml", "Did you mean spec.yaml?"),
        ("tasks/frist one.md", "Did you mean tasks/first one.md?"),
        ("tasks/", "Is a directory"),
        ("./tasks", "Is a directory"),
        *(
            (path, "No such file")
            for path in (
                "./tasks/one.md", "tasks/one", "my tasks/one.md", "./other tasks/one.md", "~/gone",
                "../gone", "/gone/task", "GONE.MD", "tâche.md", "任务.md", "gone.md ", "dangling",
            )
        ),
    ],
)  # fmt: skip
def test_a_mistyped_path_is_refused(path, message):
    with pytest.raises(InputError, match="Cannot read the task") as refusal:
        task(path)
    assert message in str(refusal.value)


@pytest.mark.parametrize(("text", "message"), [(" ", "is empty"), ("a\0.md", "not UTF-8")])
def test_what_is_no_text_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        task(text)
