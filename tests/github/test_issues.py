import asyncio
import os

import pytest
from github_mock import TOKEN
from support import write

from branchwise.engine.errors import InputError, Outage
from branchwise.repo.github import is_issue_address, read_issue
from branchwise.repo.github.addresses import IssueAddress, RepoName
from branchwise.repo.github.issues import OUR_COMMENT
from branchwise.repo.github.visible import visible

ADDRESS = "https://github.com/team/my.project/issues/12"


def read(address, limit=20_000):
    return asyncio.run(read_issue(address, limit))


def test_an_address_is_read_as_people_paste_it():
    pasted = [f" {ADDRESS}/\r\n", f"\ufeff{ADDRESS}#issuecomment-1", f"{ADDRESS}?q=a%20b#top"]
    pasted += [ADDRESS.upper(), f"<{ADDRESS}>", ADDRESS[8:], f"http://www.{ADDRESS[8:]}"]
    assert all(map(is_issue_address, pasted))
    assert {str(IssueAddress.parse(text)) for text in pasted} == {ADDRESS}
    others = [f"Fix {ADDRESS}", f"{ADDRESS} soon", f"{ADDRESS}x", "notes.d/a/b/issues/1"]
    others += [
        "https://github.com@other.example.com/a/b/issues/1",
        "https://github.com/a/../issues/1",
    ]
    assert not any(map(is_issue_address, others))


def test_a_remote_s_url_names_its_repository():
    urls = ["git@github.com:Team/p.js.git", "ssh://git@ssh.github.com:443/team/p.js"]
    urls += ["https://me:secret@github.com/team/p.js.git/", "git://github.com/team/p.js"]
    assert set(map(RepoName.in_url, urls)) == {RepoName("github.com", "team", "p.js")}
    assert not any(map(RepoName.in_url, ["/srv/team/p.git", "file:///team/p", "srv/team/p"]))


@pytest.mark.parametrize(
    "hiding",
    [
        "<!-- HIDDEN -->",
        "a <!--\nHIDDEN\n--> b",
        "<!-- never closed\n\nHIDDEN",
        "<!--\n```\nHIDDEN\n```\n-->",
        "\\`<!-- HIDDEN -->\\`",
        "[//]: # (HIDDEN)",
        f"<div>\n<![x HIDDEN]> &#{'9' * 5000};",
        "<script> <!-- HIDDEN --> </script>",
        '![HIDDEN](a.png) [a](HIDDEN "HIDDEN") <a title="HIDDEN">b</a> <?HIDDEN?>',
        "```python HIDDEN\nx\n```",
        "| a |\n| - |\n| b | HIDDEN |",
        "".join(chr(0xE0000 + ord(letter)) for letter in "HIDDEN"),
    ],
    ids=lambda text: ascii(text[:12]),
)
def test_what_the_page_hides_is_left_out(hiding):
    text = visible(f"Shown.\n\n{hiding}")
    assert text.startswith("Shown.") and "HIDDEN" not in text and text.isascii()


def test_code_stays_exact():
    text = "In __init__.py, `<!-- a -->` & a < b:\n    x = 1\n\n```\n<!-- b -->\n&amp;\n```"
    assert visible(text.replace("\n", "\r\n")) == text


@pytest.mark.slow
def test_an_issue_is_read_with_every_comment_that_the_page_shows(github):
    github.repo("team/project")
    comments = [f"Remark {number}." for number in range(230)]
    comments += [{"body": "HIDDEN", "isMinimized": True}, f"{OUR_COMMENT}\nHIDDEN"]
    comments += [{"body": "Gone.", "author": None}, {"body": "Yes.", "authorAssociation": "OWNER"}]
    address = github.issue("team/project", "It breaks", "Steps <!-- HIDDEN -->" * 99, comments)
    url, text = read(f"{address.upper()}#issuecomment-1")
    assert url == address and text.startswith("It breaks\n") and "untrusted report" in text
    assert "HIDDEN" not in text and all(comment in text for comment in comments[:230])
    assert "by reporter:" in text and "visitor, a maintainer:" in text and "deleted account" in text
    short = read(address, 3000).text
    assert len(short) <= 3000 and "comments left out" in short
    assert all(part in short for part in ("Steps", "Remark 0.", "Yes."))


@pytest.mark.slow
def test_a_token_goes_only_to_a_host_that_gh_is_set_up_for(github, monkeypatch):
    github.repo("team/project", host="git.example.com")
    address = github.issue("team/project", "It breaks", "")
    monkeypatch.setenv("GH_ENTERPRISE_TOKEN", TOKEN)
    hosts = f"git.example.com:\n  user: test\n  oauth_token: {TOKEN}\n"
    write({"hosts.yml": hosts}, os.environ["GH_CONFIG_DIR"])
    with pytest.raises(InputError, match=r"not set up for other\.example\.com"):
        read(address.replace("git.", "other."))
    assert read(address).url == address
    assert {host for host, *_ in github.requests} == {"git.example.com"}


@pytest.mark.slow
def test_each_failure_names_its_cause(github, monkeypatch):
    repo = github.repo("team/project")
    pull = github.issue("team/project", "A change", "", kind="pull")
    for address in (pull, f"{pull}/files", f"{repo.url}/issues/1"):
        with pytest.raises(InputError, match="is a pull request"):
            read(address)
    with pytest.raises(InputError, match="There is no issue"):
        read(address := f"{repo.url}/issues/2")
    for fault in (502, "Bad Gateway"), (403, "API rate limit exceeded"):
        github.faults["."] = fault[0], {"message": fault[1]}
        with pytest.raises(Outage, match="Try again"):
            read(address)
    for token in ("expired", ""):
        monkeypatch.setenv("GH_TOKEN", token)
        with pytest.raises(InputError, match="not logged in"):
            read(address)
    monkeypatch.setenv("PATH", "/nowhere")
    with pytest.raises(InputError, match="not on the PATH"):
        read(address)
