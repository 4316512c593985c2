"""How the page shows a change, and what it lets a reader take away."""

import os
import shlex
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect
from projects import improving, in_steps, no_debugging, project
from solve.patch.calc import solving, value
from support import ROOT, cli, git, tree_of, write

from branchwise import search

pytestmark = pytest.mark.slow

AWKWARD = {
    "run me.sh": "true\n",
    "latin.txt": "caf\xe9\n".encode("latin-1"),
    "dos.txt": b"one\r\ntwo\r\n",
    "image.dat": b"\0\1\2",
}
EDITS = r"""
: > empty.txt; chmod +x 'run me.sh'; printf 'th\351\n' > latin.txt
printf 'one\r\nthree\r\n' > dos.txt; printf '\0\377\376' > image.dat; echo 5 > value.txt
echo I added empty.txt, which is needed.
"""


def python(code):
    return shlex.join([sys.executable, "-c", code])


def applied(place):
    """Download the patch, apply it to the starting commit, and return the tree that it gives."""
    with place.page.expect_download() as download:
        place.get_by_role("button", name="Download").click()
    git("read-tree", "HEAD")
    git("apply", "--cached", str(download.value.path()))
    return git("write-tree")


def files_of(node):
    return git("rev-parse", f"{node.state['commit']}^{{tree}}")


def scrollers(place):
    """List what scrolls in an element, itself included."""
    return place.evaluate("""(place) => [place, ...place.querySelectorAll("*")]
        .filter((each) => /auto|scroll/.test(getComputedStyle(each).overflowY))
        .filter((each) => each.scrollHeight > each.clientHeight + 1)
        .map((each) => each.id || each.tagName)""")


@pytest.mark.parametrize("job", ["improve", "solve"])
def test_a_losers_whole_diff_is_shown_and_downloaded_exactly(job, report):
    if job == "improve":
        project(**AWKWARD)
        cli(*improving("--run-dir", "../run", agent=EDITS), code=None)
    else:
        value(**AWKWARD)
        cli(*solving("--run-dir", "../run", "--budget-nodes", 1, agent=EDITS), code=None)
    panel = report("../run", link="#node-1").locator("#node")
    assert panel.locator(".file").all_inner_texts() == [
        "dos.txt CRLF · +1 −1",
        "image.dat binary",
        "latin.txt +1 −1",
        "run me.sh mode 100644 → 100755",
        "value.txt +1 −1",
        "empty.txt new · empty",
    ]
    expect(panel.locator(".added")).to_have_text(["+three", "+th\\xe9", "+5"])
    expect(panel.get_by_role("button", name="Copy")).to_have_count(0)
    assert applied(panel) == files_of(tree_of("../run")[1])
    said = cli("show", "../run", "--node", 1).stdout
    assert "b/empty.txt\nnew file mode" in said and "b/run me.sh\nold mode" in said


def test_a_patch_with_a_secret_is_masked_and_not_offered(report, monkeypatch):
    secret = "hush-4471-hush-4471"
    project(**{"a.txt": "a\n", "b.dat": b"\0"})
    edits = f"echo {secret} > a.txt", f"printf '\\0{secret}' > b.dat"
    cli(*improving(*no_debugging(), "--run-dir", "../run", agent=in_steps(*edits), nodes=2), code=1)
    monkeypatch.setenv("A_TOKEN", secret)
    for number in (1, 2):
        panel = report("../run", link=f"#node-{number}").locator("#node")
        expect(panel).to_contain_text("A secret is masked in this")
        expect(panel.locator(".copy, .tool:not(.expand)")).to_have_count(0)
    written = Path("report.html").read_text()
    patch = git("diff", "--binary", "HEAD", tree_of("../run")[2].state["commit"], "--", "b.dat")
    assert secret not in written and patch.split("literal")[1].split()[1] not in written


def test_an_older_runs_diff_is_shown_and_not_offered(report):
    panel = report(ROOT / "tests/fixtures/format-1/ended/improve-merge-hint", link="#node-1")
    expect(panel.locator("#node .file")).to_contain_text([".txt +1 −1"])
    expect(panel.locator("#node")).to_contain_text("This was not stored exactly")
    expect(panel.locator("#node .copy, #node .tool:not(.expand)")).to_have_count(0)


def test_a_huge_file_hides_no_edit_and_unfolds_in_place(report):
    project(**{"data.txt": "old\n", "measure.sh": "expr $(cat value.txt) + $(wc -l < data.txt)"})
    fill = python("print(*(f'{n:099}' for n in range(45_000)), sep='\\n')")
    agent = in_steps(f"{fill} > data.txt; echo 20 > value.txt", "echo 5 > value.txt")
    cli(*improving(*no_debugging(), "--run-dir", "../run", agent=agent, nodes=2))
    page = report("../run")
    result, panel = page.locator("#result"), page.locator("#node")
    assert os.path.getsize("report.html") < 6_000_000
    for place, wanted in ((result, []), (panel, ["node"])):
        expect(place.locator(".added").last).to_have_text("+20")
        shown = place.locator(".added").count()
        assert shown < 200
        place.get_by_role("button", name="Show 1,000 more lines of").click()
        expect(place.locator(".added")).to_have_count(shown + 1000)
        assert scrollers(place) == wanted
        narrow = place.bounding_box()["width"]
        place.get_by_role("button", name="Expand").click()
        assert place.bounding_box()["width"] > 1.9 * narrow and not scrollers(place)
    assert applied(result) == files_of(tree_of("../run")[1])

    page.locator("#search").fill("#2")
    expect(panel.locator(".added").last).to_have_text("+5")
    expect(panel).to_contain_text("This is cut, so it cannot be copied.")
    expect(panel.get_by_role("button", name="Download")).to_have_count(0)
    command = panel.locator("code", has_text="diff-tree").inner_text()
    write({"../exact.patch": git(*command.split()[1:]) + "\n"})
    git("read-tree", "HEAD")
    git("apply", "--cached", "../exact.patch")
    assert git("write-tree") == files_of(tree_of("../run")[2])


def test_a_programs_unchanged_lines_are_folded(report):
    start = "\n".join(f"line {n}" for n in range(300))
    changed = start.replace("line 150", "the edit")
    search(start, lambda n: [] if n.depth else [changed], lambda n: n.depth, run_dir="run")
    diff = report("run").locator("#node .diff")
    around = ["line 147", "line 148", "line 149", "-line 150", "+the edit", "line 151", "line 152"]
    expect(diff.locator("span")).to_have_text([*around, "line 153"])
    diff.get_by_role("button", name="Show 147 unchanged lines").click()
    expect(diff.locator("span").first).to_have_text("line 0")
    expect(diff.locator("button")).to_have_text("Show 146 unchanged lines")
