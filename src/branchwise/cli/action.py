"""Run one step of the GitHub Action in `action.yml`: `admit`, `solve` or `publish`.

They are three processes, so that the one in which a model works has no token. They talk through
two files beside the run's folder.
"""

import contextlib
import json
import os
import secrets
import shlex
import sys
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from branchwise.cli import apply, flags, output, search
from branchwise.config import sources
from branchwise.engine.errors import InputError, Outage
from branchwise.engine.masking import masked
from branchwise.engine.tasks import block_on
from branchwise.engine.text import clip, one_line
from branchwise.evaluators.program.task import MAX_TASK
from branchwise.jobs import view_of
from branchwise.models.fences import fenced
from branchwise.repo import git
from branchwise.repo.git.repository import Repository
from branchwise.repo.github import drafts, gh, issues
from branchwise.repo.github.addresses import IssueAddress
from branchwise.report import markdown
from branchwise.report.public import without_credentials
from branchwise.report.summary import Summary
from branchwise.runs.stored import Stored

_INPUTS = ("check", "model", "budget-usd", "budget-time")
_BOT = {"name": "github-actions[bot]", "email": "github-actions[bot]@users.noreply.github.com"}


def admit() -> None:
    """Decide whether to start. If so, store the request, and name the run's folder."""
    event, address = _event()
    _require_write_access(address, event["sender"]["login"])
    try:
        if draft := _existing_draft(address):
            output.lines([f"Nothing was spent, since the issue has a pull request: {draft}"])
            return _set_output("pull-request", draft)
        settings = _settings()
        issue = block_on(issues.read_issue(str(address), MAX_TASK, approved=event["issue"]))
    except (InputError, Outage) as error:
        _comment(address, "branchwise did not start, and spent nothing.", _quoted(str(error)))
        raise
    folder = Path(tempfile.mkdtemp(prefix="branchwise-", dir=os.environ["RUNNER_TEMP"]))
    (folder / "request.json").write_text(json.dumps({"issue": issue, "settings": settings}))
    _set_output("run-dir", str(folder / f"issue-{address.number}"))


def solve() -> None:
    """Run `branchwise solve --json`. However that ends, `publish` reports it."""
    run_dir = Path(os.environ["RUN_DIR"])
    request = json.loads(run_dir.with_name("request.json").read_text())
    issues.provide(issue := issues.Issue(*request["issue"]))
    given = request["settings"] | {"subject": issue.url, "run_dir": str(run_dir)}
    with run_dir.with_name("result.json").open("w") as file, contextlib.redirect_stdout(file):
        try:
            search.run("solve", given, as_json=True)
        except (InputError, Outage, OSError) as error:
            output.json({"error": str(error)})


def publish() -> None:
    """Open a draft for a proven result without a doubt. In every other case, comment."""
    (_, address), run_dir = _event(), Path(os.environ["RUN_DIR"])
    result: dict[str, Any] = {"error": "The run was stopped before it could end."}
    with contextlib.suppress(OSError, ValueError):
        result = json.loads(run_dir.with_name("result.json").read_text())
    error, run = result.get("error"), None
    with contextlib.suppress(InputError):  # It may never have begun.
        run = Stored.read(run_dir)
    if run and run.is_success and run.best and not view_of(run).doubts(run, run.best):
        try:
            return _set_output("pull-request", _open_draft(address, run_dir))
        except (InputError, Outage) as refusal:
            error = str(refusal)
    parts = ["branchwise opened no pull request.", _quoted(error) if error else ""]
    _comment(address, *parts, *(_report(run) if run else ()))
    if error:
        raise Outage(error)


def _event() -> tuple[Any, IssueAddress]:
    event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
    if "issue" not in event:
        raise InputError("The action needs an issue. Run it on `issues: {types: [labeled]}`.")
    return event, IssueAddress.parse(event["issue"]["html_url"])


def _require_write_access(address: IssueAddress, login: str) -> None:
    """Ask GitHub, since people who may only triage can set a label. No answer means no."""
    path = f"{address.repo.path}/collaborators/{quote(login, safe='')}/permission"
    if block_on(gh.get(address.repo.host, path)).get("permission") not in ("admin", "write"):
        raise InputError(f"{login} has no write access to {address.repo}, so nothing was done.")


def _settings() -> dict[str, Any]:
    """Turn the action's inputs into the flags of `solve`, and refuse them without a budget."""
    given = {name: os.environ.get(f"INPUT_{name.upper().replace('-', '_')}") for name in _INPUTS}
    words = [f"--{name}={value.strip()}" for name, value in given.items() if value]
    try:
        words += shlex.split(os.environ.get("INPUT_ARGUMENTS", "").replace("\\\n", " "))
        settings = flags.parse(["solve", "TASK", *words, "--confine"])
    except (ValueError, SystemExit):
        raise InputError("The input `arguments` must be flags of `branchwise solve`.") from None
    for name in ("command", "subject", "json"):
        settings.pop(name, None)
    plain = {name: value for name, value in settings.items() if name != "config"}
    spec = sources.load("solve", plain, settings.get("config"))
    if not getattr(spec.task, "check", None):
        raise InputError("The action needs the command that runs your tests. Give it `check`.")
    if not spec.budget.limits():
        raise InputError("The action needs a budget. Give it `budget-usd` or `budget-time`.")
    return settings


def _branch(address: IssueAddress) -> str:
    """Name a new branch each time, since that of a closed pull request may still be there."""
    job = f"{os.environ.get('GITHUB_RUN_ID', 0)}-{os.environ.get('GITHUB_RUN_ATTEMPT', 1)}"
    return f"branchwise/fix-{address.number}-{job}"


def _existing_draft(address: IssueAddress) -> str | None:
    repository = block_on(Repository.find(Path()))
    return block_on(drafts.existing_draft(repository, _branch(address), str(address)))


def _open_draft(address: IssueAddress, run_dir: Path) -> str:
    # A hook could run the model's code, here with the token and with no sandbox.
    settings = [("core.hooksPath", os.devnull)]
    helper = f"credential.https://{address.repo.host}.helper"
    settings += [(helper, ""), (helper, "!gh auth git-credential")]
    for key, value in _BOT.items():
        if not block_on(git.attempt(Path.cwd(), "config", f"user.{key}")).ok:
            settings.append((f"user.{key}", value))
    for place, (key, value) in enumerate(settings, int(os.environ.get("GIT_CONFIG_COUNT") or 0)):
        os.environ.update({f"GIT_CONFIG_KEY_{place}": key, f"GIT_CONFIG_VALUE_{place}": value})
        os.environ["GIT_CONFIG_COUNT"] = str(place + 1)
    apply.run("apply", {"subject": str(run_dir), "pr": True, "branch": _branch(address)}, False)
    return _existing_draft(address) or ""


def _report(run: Stored) -> list[str]:
    """Say what was tried, and give the best patch, which would be deleted with the runner."""
    view = view_of(run)
    report = markdown.report(Summary(run, view)).rstrip()
    patch = masked((view.result(run).get("best") or {}).get("patch") or "", is_code=True)
    folded = f"<details><summary>The best patch</summary>\n\n{fenced(patch, 'diff')}\n\n</details>"
    fits = len(report) + len(folded) < drafts.MAX_BODY - 3000
    return [report, folded if patch and fits else ""]


def _quoted(error: str) -> str:
    return fenced(clip(without_credentials(masked(error)), 2000), "text")


def _comment(address: IssueAddress, *parts: str) -> None:
    job = os.environ.get("GITHUB_RUN_ID")
    log = f"[The job's log](https://{address.repo}/actions/runs/{job})" if job else ""
    body = "\n\n".join(filter(None, [issues.OUR_COMMENT, *parts, log]))
    path = f"{address.repo.path}/issues/{address.number}/comments"
    block_on(gh.post(address.repo.host, path, {"body": body}))


def _set_output(name: str, value: str) -> None:
    with open(os.environ["GITHUB_OUTPUT"], "a") as file:
        print(f"{name}={value}", file=file)


def main() -> None:
    output.set_up()
    os.environ["GH_HOST"] = urlsplit(os.environ.get("GITHUB_SERVER_URL", "")).netloc
    os.environ["GH_ENTERPRISE_TOKEN"] = os.environ.get("GH_TOKEN", "")
    # The runner obeys commands in a step's output, which quotes the issue and the model.
    resume, failure = secrets.token_hex(16), ""
    os.dup2(sys.stdout.fileno(), sys.stderr.fileno())
    print(f"::stop-commands::{resume}", flush=True)
    try:
        {"admit": admit, "solve": solve, "publish": publish}[sys.argv[1]]()
    except (InputError, Outage) as error:
        failure = one_line(str(error), 1000).replace("%", "%25")
    finally:
        print(f"\n::{resume}::", flush=True)
    sys.exit(f"::error::{failure}" if failure else 0)


if __name__ == "__main__":
    main()
