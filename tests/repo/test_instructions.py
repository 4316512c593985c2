"""A project's AGENTS.md or CLAUDE.md, as the built-in agent is given it."""

import os
import re

import pytest
from in_process import open_project
from scripted import calling, talking
from solve.patch.calc import solving, value
from support import repository, result, write

from branchwise.agents.context.instructions import Instructions
from branchwise.engine.tasks import block_on


def quoted(*paths, budget=10_000, seen="", **commands):
    project = block_on(open_project(**commands))
    found = block_on(Instructions.load(project.repository, project.policy, project.base))
    return found.quoted(paths or [""], budget, seen)


def test_each_folder_on_the_way_gives_one_file_and_the_nearest_comes_last():
    files = {"AGENTS.md": "top", "CLAUDE.md": "unused", "a/CLAUDE.md": "near", "b/AGENTS.md": "far"}
    repository(files)
    assert quoted("a/x/y.py") == (
        "Follow AGENTS.md:\n```\ntop\n```\n\n"
        "Follow a/CLAUDE.md in a/, where it overrides outer ones:\n```\nnear\n```"
    )
    assert quoted("a/y.py", seen=quoted()).startswith("Follow a/CLAUDE.md")


@pytest.mark.parametrize(
    "files",
    [
        {"agents.md": "one\ntwo"},
        {"Claude.MD": b"\xef\xbb\xbfone\r\ntwo\r\n"},
        {"AGENTS.md": "one\r\ntwo".encode("utf-16")},
        {"AGENTS.md": " \n", "CLAUDE.md": "one\ntwo"},
        {".claude/CLAUDE.md": "one\ntwo"},
        {"CLAUDE.md": "@AGENTS.md\n", "AGENTS.md": "one\ntwo"},
        {"CLAUDE.md": "one\n@docs/more.md\n", "docs/more.md": "two\n"},
    ],
)
def test_it_is_read_however_it_was_saved(files):
    repository(files)
    assert quoted().partition("\n")[2] == "```\none\ntwo\n```"


def test_a_link_is_followed_only_to_what_a_model_may_see(tmp_path):
    write({"outside.md": "private"}, tmp_path)
    links = {"": "CLAUDE.md", "out/": f"{tmp_path}/outside.md", "held/": "../cases.txt"}
    links |= {"loop/": "AGENTS.md", "same/": "../AGENTS.md", "ignored/": "../notes.md"}
    for folder, target in links.items():
        os.makedirs(folder or ".", exist_ok=True)
        os.symlink(target, f"{folder}AGENTS.md")
    repository({"CLAUDE.md": "top\n@cases.txt\n@CLAUDE.md", "cases.txt": "private"})
    write({"notes.md": "private"})
    text = quoted(*links, edit=["CLAUDE.md"], metric="echo 1", holdout="cat cases.txt")
    assert text == "Follow AGENTS.md:\n```\ntop\n@cases.txt\n@CLAUDE.md\n```"


def test_an_untracked_one_counts_and_a_committed_one_is_as_it_was_at_the_start():
    repository({".gitignore": "CLAUDE.md\n", "a/AGENTS.md": "committed"})
    write({"CLAUDE.md": "mine", "a/AGENTS.md": "rewritten"})
    assert [line for line in quoted("a/").split("\n") if line.isalpha()] == ["mine", "committed"]


@pytest.mark.parametrize("ignored", ["", ".claude/"])
def test_an_untracked_folder_of_claudes_counts(ignored):
    repository({".gitignore": ignored})
    write({".claude/CLAUDE.md": "mine"})
    assert quoted() == "Follow .claude/CLAUDE.md:\n```\nmine\n```"


def test_imports_are_followed_once_within_lines_and_never_in_code():
    text = "See @a.md.\n- @b.md, @a.md\nUse `x @setup`, me@setup.\n```python\n@setup\n```\n(@c.md)"
    repository({"CLAUDE.md": text, "setup": "RULE"} | {f"{n}.md": f"RULE {n}" for n in "abc"})
    assert text in (shown := quoted())
    assert re.findall("RULE.*", shown) == ["RULE a", "RULE b", "RULE c"]


def test_another_letter_case_counts_only_at_the_root_and_in_the_working_folder(monkeypatch):
    repository({"docs/agents.md": "A page.", "sub/agents.md": "near"})
    monkeypatch.chdir("sub")
    assert re.findall(r"Follow (\S+)", quoted("docs/x", "sub/x")) == ["sub/agents.md"]


def test_a_huge_one_is_cut_and_leaves_room_for_the_nearest():
    repository({"AGENTS.md": "A rule.\n" * 50_000, "a/AGENTS.md": "near"})
    text = quoted("a/", budget=1000)
    assert "[Cut at line 124 of 50000.]" in text
    assert text.endswith("near\n```")
    assert len(text) < 1200


@pytest.mark.slow
@pytest.mark.parametrize("has_tools", [True, False])
def test_the_opening_has_those_of_the_working_folder_and_of_cited_files(has_tools, serve):
    more = {"a/AGENTS.md": "Rule two.", "a/big.bin": b"\0", "b/AGENTS.md": "Rule three."}
    value(**{"AGENTS.md": "Rule one."}, **more)
    script = talking(calling("write", path="value.txt", text="11\n"), "Done.")
    server = serve(script if has_tools else talking("value.txt\n```\n11\n```"))
    flags = [*server.flags, "--context", 30_000 if has_tools else 4000]
    result(*solving(*flags, check="echo a/big.bin:1; sh check.sh", agent=None))
    prompt = server.prompts[-1]
    assert prompt.startswith("Goal: Mend it.\n\nFollow AGENTS.md:\n```\nRule one.\n```\n")
    assert ("tools" in server.requests[-1]) == has_tools
    assert [prompt.count(f"Rule {n}.") for n in ("one", "two", "three")] == [1, 1, 0]
