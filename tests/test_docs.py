"""The manual's blocks run, in order, with a scripted server in place of a model."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from scripted import fenced, prompt_of
from support import ROOT, cli, refusal, repository, write

from branchwise.cli import flags
from branchwise.config import sources

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SKILL = ROOT / "src/branchwise/cli/SKILL.md"
PROGRAM = """def double(x): return 2 * x
def is_palindrome(text):
    kept = list(filter(str.isalnum, text.lower()))
    return kept == kept[::-1]"""
BOOKINGS = """def merged(bookings):
    result = []
    for start, end in sorted(bookings):
        if result and start <= result[-1][1]:
            result[-1] = (result[-1][0], max(result[-1][1], end))
        else:
            result.append((start, end))
    return result"""
ORDERS = """from collections import Counter as counts
def distinct(ids): return sorted(set(ids))  # {}"""


def script(body):
    schema = json.dumps(body.get("response_format"))
    if schema != "null":
        ids, texts = [int(n) for n in re.findall(r'"enum": \[(\d+)', schema)], [str(body["seed"])]
        answer = {"ideas": texts, "candidates": texts, "ids": ids, "feedback": "", "score": 0.5}
        return json.dumps(answer)
    if "bookings.py" in prompt_of(body):
        return fenced(BOOKINGS)
    return fenced(ORDERS.format(body["seed"]) if "orders.py" in prompt_of(body) else PROGRAM)


@pytest.mark.slow
@pytest.mark.parametrize("page", [*PAGES, SKILL], ids=lambda page: page.name)
def test_page(page, serve):
    text = page.read_text()
    if page == SKILL:  # which is for a project that has no settings yet
        files = (ROOT / "examples/slow_project").glob("*.py")
        repository({file.name: file.read_text() for file in files})
    elif "In an empty folder" not in text:
        shutil.copytree(ROOT / "examples", "examples")
    env = os.environ | {"BRANCHWISE_BASE_URL": serve(script).url}
    env |= {"PATH": f"{Path(sys.executable).parent}:{env['PATH']}"}
    env |= {
        f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
    }
    for language, block in re.findall(r"(?ms)^```(\w+)\n(.*?)^```$", text):
        if command := {"sh": ["bash", "-ec"], "python": [sys.executable, "-c"]}.get(language):
            done = subprocess.run([*command, block], env=env, capture_output=True, text=True)
            assert done.returncode == 0, f"{block}\n{done.stdout}\n{done.stderr}"
        elif language == "yaml":
            write({"block.yaml": block})
            jobs = ("solve", "improve")
            assert any(sources.stored(sources.load(job, file="block.yaml")) for job in jobs)
        elif language == "console":
            for line in re.findall(r"(?m)^branchwise (.*?)(?: > \S+)?$", block):
                assert flags.parse(shlex.split(line))["command"]
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / (target or page.name)
        assert linked.exists()
        headings = re.findall(r"(?m)^#+ (.*)", linked.read_text()) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings
        ]


def test_the_tables_of_options_are_current():
    made = subprocess.check_output([sys.executable, ROOT / "docs/options.py"], text=True)
    assert (ROOT / "docs/options.md").read_text() == made, "Run `make docs`."
    groups = (group for name in flags.COMMANDS for group in flags.groups_of(name).values())
    assert all(
        f"`{usage.split()[0]}" in made for group in groups for usage in group if "--" in usage
    )


def test_the_skill_is_printed_or_installed():
    cli("skill", "--install", ".claude/skills")
    installed = Path(".claude/skills/branchwise/SKILL.md")
    assert installed.read_text() == cli("skill").stdout == SKILL.read_text()
    assert "Choose another folder" in refusal("skill", "--install", installed)


def test_the_layout_is_as_the_architecture_says():
    layout = (
        (ROOT / "docs/architecture.md").read_text().partition("## Layout")[2].partition("\n## ")[0]
    )
    cells = "".join(re.findall(r"(?m)^\| (`.*?) \|", layout))
    modules = {path.stem for path in (ROOT / "src/branchwise").glob("[!_]*")} - {"py"}
    assert set(re.findall(r"`(\w+)/?`", cells)) == modules


def test_the_circle_checker():
    shutil.copytree(ROOT / "examples/circles", "circles")

    def check():
        return subprocess.run(
            [sys.executable, "check.py"], cwd="circles", capture_output=True, text=True
        )

    assert float(check().stdout) == pytest.approx(1.3)
    packing = Path("circles/packing.py")
    packing.write_text(packing.read_text().replace("radius = 0.05", "radius = 1 / 12 + 1e-8"))
    assert "sticks out" in check().stderr
