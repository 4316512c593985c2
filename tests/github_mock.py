"""A mock of GitHub's API for the real `gh`, with a local bare repository behind each of its own.

`gh` runs in a network namespace that has only loopback. The mock listens there as its proxy, and
speaks TLS for whichever host is asked for. So `requests` shows every host that `gh` tried to call.

    def test_it(github):  # the fixture is in conftest.py
        github.repo("team/project").take(".")  # pushes this checkout there, as its `origin`
        address = github.issue("team/project", "A title", "A body", ["A comment"])
        ...
        assert github.pulls[0]["draft"]
"""

import json
import re
import shutil
import socket
import ssl
import subprocess
import sys
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from support import git

TOKEN = "dummy-github-token-0123456789"
HOSTS = ("github.com", "api.github.com", "git.example.com", "other.example.com")
NOT_FOUND = 404, {"message": "Not Found"}
# This holds the namespace open until its input closes, and sends out a socket that listens in it.
HOLDER = """
import fcntl, socket, struct
listener, parent = socket.socket(), socket.socket(fileno=0)
fcntl.ioctl(listener, 0x8914, struct.pack("16sH22x", b"lo", 1))  # ip link set lo up
listener.bind(("127.0.0.1", 8443))
listener.listen()
socket.send_fds(parent, [b"."], [listener.fileno()])
parent.recv(1)
"""


@dataclass
class Repo:
    name: str
    url: str
    bare: Path
    parent: "Repo | None"
    may_push: bool

    def take(self, checkout, remote="origin"):
        """Become a remote of this checkout, and get its present branch."""
        git("remote", "add", remote, f"{self.url}.git", folder=checkout)
        git("push", "-qu", remote, "HEAD", folder=checkout)
        return self

    def branches(self):
        listed = git("branch", "--format=%(refname:lstrip=2) %(objectname)", folder=self.bare)
        return dict(map(str.split, listed.splitlines()))

    def facts(self):
        facts = {"full_name": self.name, "html_url": self.url, "default_branch": "main"}
        facts |= {"clone_url": f"{self.url}.git", "permissions": {"push": self.may_push}}
        facts["owner"] = {"type": "User"}
        facts["ssh_url"] = f"git@{urlsplit(self.url).netloc}:{self.name}.git"
        return facts | dict.fromkeys(
            ("parent", "source") if self.parent else (), self.parent and self.parent.facts()
        )


class GitHub:
    def __init__(self, folder):
        self.folder = folder
        self.repos, self.issues, self.pulls, self.comments, self.requests = {}, {}, [], [], []
        self.permissions = {}  # by login; anyone else may read
        self.faults = {}  # by a pattern for "METHOD path": a status and a body
        self.loses_answers = False  # to each POST of the REST API, after it has taken effect
        (folder / "bin").mkdir(parents=True)
        self._listen()
        wrapper = folder / "bin/gh"
        wrapper.write_text(
            f"#!/bin/sh\nexport HTTPS_PROXY=http://127.0.0.1:8443 NO_PROXY= no_proxy=\n"
            f"export SSL_CERT_FILE={folder}/cert.pem GH_TELEMETRY=0\n"
            f"exec nsenter -t {self._holder.pid} -U -n --preserve-credentials"
            f' {shutil.which("gh")} "$@"\n'
        )
        wrapper.chmod(0o755)
        prefixes = (f"https://{HOSTS[0]}/", f"git@{HOSTS[0]}:", f"https://{HOSTS[2]}/")
        rewrites = "".join(f"insteadOf = {prefix}\n" for prefix in prefixes)
        (folder / "gitconfig").write_text(
            f'[url "{folder}/repos/"]\n{rewrites}[user]\nname = Test\nemail = test@localhost\n'
        )
        self.variables = {"GH_TOKEN": TOKEN, "GH_CONFIG_DIR": str(folder / "gh")}
        self.variables["GIT_CONFIG_GLOBAL"] = str(folder / "gitconfig")

    def _listen(self):
        cert, key = self.folder / "cert.pem", self.folder / "key.pem"
        names = ",".join(f"DNS:{host}" for host in HOSTS)
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=x"
        more = ["-addext", f"subjectAltName={names}", "-out", cert, "-keyout", key]
        subprocess.run([*request.split(), *more], check=True, capture_output=True)
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(cert, key)
        self._lifeline, theirs = socket.socketpair()
        with theirs:
            command = ["unshare", "-rn", sys.executable, "-ISc", HOLDER]
            self._holder = subprocess.Popen(command, stdin=theirs)
        (listener,) = socket.recv_fds(self._lifeline, 1, 1)[1]
        self._server = ThreadingHTTPServer(None, Handler, bind_and_activate=False)
        self._server.socket.close()
        self._server.socket, self._server.github = socket.socket(fileno=listener), self
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        self._lifeline.close()
        self._holder.kill()
        self._holder.wait()

    def repo(self, name, parent=None, may_push=True, host=HOSTS[0]):
        bare = self.folder / "repos" / f"{name}.git"
        source = ("clone", "-q", "--bare", parent.bare) if parent else ("init", "--bare", "-bmain")
        git(*source, bare)
        self.repos[name] = Repo(name, f"https://{host}/{name}", bare, parent, may_push)
        return self.repos[name]

    def issue(self, repo, title, body, comments=(), kind="issues"):
        """Add an issue, and return its address. A comment is its text, or some of its fields."""
        number = len(self.issues) + 1
        usual = {"author": {"login": "visitor"}, "authorAssociation": "NONE", "isMinimized": False}
        self.issues[repo, number] = {
            "__typename": "Issue" if kind == "issues" else "PullRequest",
            "id": f"{repo}#{number}",
            "number": number,
            "url": f"{self.repos[repo].url}/{kind}/{number}",
            "title": title,
            "body": body,
            "author": {"login": "reporter", "id": "1"},
            "comments": [usual | (c if isinstance(c, dict) else {"body": c}) for c in comments],
        }
        return self.issues[repo, number]["url"]

    def answer(self, method, path, query, body):
        for pattern, fault in self.faults.items():
            if re.search(pattern, f"{method} {path}"):
                return fault
        if path == "/graphql":
            return 200, self._graphql(body["variables"])
        found = re.fullmatch(r"/repos/([^/]+/[^/]+)(.*)", path)
        if not found or not (repo := self.repos.get(found[1].lower())):
            return NOT_FOUND
        match method, found[2].split("/")[1:]:
            case "GET", []:
                return 200, repo.facts()
            case "GET", ["collaborators", login, "permission"]:
                return 200, {"permission": self.permissions.get(login, "read")}
            case "GET", ["pulls"]:
                return 200, self._pulls(repo, **query)
            case "POST", ["pulls"]:
                return self._open(repo, **body)
            case "POST", ["issues", number, "comments"]:
                comments = self.issues[repo.name, int(number)]["comments"]
                comments.append({"author": {"login": "github-actions"}, **body})
                self.comments.append(body["body"])
                return 201, {"html_url": f"{repo.url}/issues/{number}#issuecomment-1"}
        return NOT_FOUND

    def _graphql(self, variables):
        """Answer the two queries of `gh issue view`: for the issue, and for more comments."""
        if "id" in variables:
            issue = next(each for each in self.issues.values() if each["id"] == variables["id"])
            return {"data": {"node": {"comments": page(issue, int(variables["endCursor"] or 0))}}}
        issue = self.issues.get((f"{variables['owner']}/{variables['repo']}", variables["number"]))
        found = issue and issue | {"comments": page(issue, 0)}
        message = "Could not resolve to an issue or pull request with that number."
        errors = [{"type": "NOT_FOUND", "path": ["repository", "issue"], "message": message}]
        data = {"repository": {"hasIssuesEnabled": True, "issue": found}}
        return {"data": data} | ({} if issue else {"errors": errors})

    def _pulls(self, repo, state="open", head=None, per_page=30, page=1):
        found = [
            pull
            for pull in reversed(self.pulls)
            if pull["base"]["repo"]["full_name"] == repo.name
            if state in ("all", pull["state"]) and head in (None, pull["head"]["label"])
        ]
        return found[(int(page) - 1) * int(per_page) :][: int(per_page)]

    def _open(self, repo, title, body, head, base, draft=False, maintainer_can_modify=True):
        owner, _, branch = head.partition(":")
        source = next((r for r in self.repos.values() if r.name.startswith(f"{owner}/")), None)
        if not (source and branch in source.branches() and base in repo.branches()):
            return invalid(field="head", code="invalid")
        if len(body) > 65536 or not 0 < len(title) <= 256:
            return invalid(code="custom", message="The body or the title is too long.")
        if self._pulls(repo, head=head):
            return invalid(code="custom", message=f"A pull request already exists for {head}.")
        tip = source.branches()[branch]
        pull = {"title": title, "body": body, "draft": draft, "state": "open"}
        pull["html_url"] = f"{repo.url}/pull/{100 + len(self.pulls)}"
        pull["head"] = {"label": head, "ref": branch, "sha": tip, "repo": source.facts()}
        pull["base"] = {"ref": base, "repo": repo.facts()}
        self.pulls.append(pull)
        return (502, {"message": "Bad Gateway"}) if self.loses_answers else (201, pull)


def page(issue, start):
    more = {"hasNextPage": len(issue["comments"]) > start + 100, "endCursor": str(start + 100)}
    return {"nodes": issue["comments"][start : start + 100], "pageInfo": more}


def invalid(**error):
    return 422, {"message": "Validation Failed", "errors": [error]}


class Handler(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        with self.server.github.tls.wrap_socket(self.connection, server_side=True) as inner:
            Handler(inner, self.client_address, self.server)

    def do_GET(self):
        github, address = self.server.github, urlsplit(self.path)
        path, token = re.sub(r"^/api(/v3)?", "", address.path), self.headers["Authorization"]
        github.requests.append((self.headers["Host"], self.command, path, token))
        body = json.loads(self._body() or "null")
        status, answer = 401, {"message": "Bad credentials"}
        if token == f"token {TOKEN}":
            status, answer = github.answer(self.command, path, dict(parse_qsl(address.query)), body)
        content = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json; charset=utf-8")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def _body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        content = b""
        while size := int(self.rfile.readline(), 16):
            content += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return content

    def log_message(self, *arguments):
        pass
