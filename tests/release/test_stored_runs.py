"""A run stored by a release opens, and resumes, in every later one."""

import json
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import pytest
from release import cut_runs
from support import ROOT, cli, git, result, tree_of, write

from branchwise import Budget, search
from branchwise.engine.journal.history import History

FIXTURES = ROOT / "tests/fixtures"


def without_additions(value, released):
    if isinstance(released, list):
        return [without_additions(*pair) for pair in zip(value, released, strict=True)]
    if not isinstance(released, dict):
        return value
    return {name: without_additions(value[name], released[name]) for name in released}


@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("format-*/ended/*")), ids=lambda f: f.name)
def test_an_ended_run_opens_whole(folder):
    expected = json.loads((folder / "expected.json").read_text())
    shown = result("show", folder)
    assert without_additions(shown, expected) == expected
    assert History.read(folder, calls=True).size == (folder / "journal.jsonl").stat().st_size
    cli("show", folder, "--html", "report.html")


def test_an_ended_search_goes_on():
    shutil.copytree(FIXTURES / "format-1/ended/search", "run")
    stored = tree_of("run").records()
    propose = lambda node: [node.state * 2, node.state * 2 + 1]
    tree = search(1, propose, lambda n: n.state % 5, budget=Budget(9), run_dir="run").tree
    assert tree.records()[: len(stored)] == stored
    assert len(tree_of("run")) == 10


@pytest.fixture(scope="module")
def reworded(tmp_path_factory):
    """A later version of the package, in which every template reads differently."""
    folder = tmp_path_factory.mktemp("reworded")
    shutil.copytree(ROOT / "src/branchwise", folder / "branchwise")
    for template in folder.rglob("*.j2"):
        template.write_text(f"Reworded.\n{template.read_text()}")
    return folder


def restore(folder, place=None):
    """Lay a stored run out around the working folder. `place` replaces the one that it names."""
    shutil.copytree(folder / "run", "../run")
    write(cut_runs.OUTSIDE, "..")
    git("init", "-q", "-b", "main")
    exported = (folder / "project.export").read_bytes()
    subprocess.run(["git", "fast-import", "--quiet"], input=exported, check=True)
    git("reset", "-q", "--hard")
    for journal in Path("../run").rglob("journal.jsonl") if place else ():
        project, above = json.dumps(str(place))[1:-1], str(place.parent)
        rewrite(journal, lambda text, new=project: text.replace(f"{cut_runs.PLACE}/project", new))
        rewrite(journal, lambda text, new=above: text.replace(cut_runs.PLACE, new))


def rewrite(journal, change):
    bodies = [
        line.rpartition(',"crc"')[0].encode() for line in change(journal.read_text()).splitlines()
    ]
    journal.write_bytes(b"".join(b'%s,"crc":"%08x"}\n' % (b, zlib.crc32(b)) for b in bodies))


@pytest.mark.slow
@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("format-*/cut/*")), ids=lambda f: f.name)
def test_a_run_that_was_cut_off_resumes_with_every_template_reworded(folder, reworded, serve):
    restore(folder, Path.cwd())
    run, whole = cut_runs.RUNS[folder.name], json.loads((folder / "whole.json").read_text())
    before, server = result("show", "../run")["tree"], serve(cut_runs.model)
    arguments = run.arguments
    if arguments[0] == "-m":
        arguments = ["-m", "branchwise", "resume", "../run", "--base-url", server.url]
    env = cut_runs.environment(server) | {"PYTHONPATH": str(reworded)}
    done = subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True)
    assert done.returncode == (whole["status"] == "unsolved" and "-m" in arguments), done.stderr
    after = result("show", "../run")
    assert (after["status"], after["nodes"]) == (whole["status"], whole["nodes"])
    assert after["tree"][: len(before)] == before
    # No release had a model probe a winner, and their runs resume under today's rules.
    reviews = sum("You are reviewing a change" in prompt for prompt in server.prompts)
    assert reviews <= 1
    # Nor did any release take a second look at a patch.
    looks = sum("You are reviewing a patch" in prompt for prompt in server.prompts)
    paid = len(server.requests) - reviews - looks
    assert 0 < paid <= whole["calls"] - run.answers, "a call was paid for twice"
    has_own_prompts = folder.name in ("step", "search-typed")
    assert has_own_prompts or any("Reworded." in prompt for prompt in server.prompts)
    for node in after["tree"][1:] if after["job"] == "improve" else ():
        assert git("rev-parse", node["state"]["branch"]) == node["state"]["commit"]
        values = git("grep", "-h", ".", node["state"]["branch"], "--", "*.txt")
        assert node["error"] or sum(map(int, values.split())) == node["score"]
    if after["job"] == "improve":
        assert after["sandbox"] == "none"
    if folder.name == "improve-merge-hint":
        assert any("also" in node for node in before)
        assert "Try either file." in server.prompts[0]
    if folder.name == "patch-conversation":
        assert after["best"]["patch"].endswith("-11\n+12\n")
