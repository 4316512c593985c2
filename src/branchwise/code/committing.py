"""Commit what the edit policy allows of an agent's change. This runs where its files are."""

from dataclasses import dataclass

from branchwise.agents import named_command
from branchwise.agents.open_files import OpenFiles
from branchwise.code.proposer import Candidate, candidate
from branchwise.engine.masking import without_secrets
from branchwise.env.leaks import Leaks
from branchwise.repo import runners, summaries
from branchwise.repo.mentions import mentioned
from branchwise.runs.attempt import Attempt, FileNotes


@dataclass(frozen=True)
class Commit:
    """The action that ends an agent's turn. After an error, its files are still to be undone."""

    summary: str  # in the agent's own words
    plan: str  # which describes the change if those words do not
    test_command: str
    is_unusable: bool

    async def __call__(self, files: OpenFiles) -> Candidate:
        workspace, made = files.workspace, candidate(None, self.summary)
        if self.test_command:
            roots = {await workspace.seen_root(), files.root}
            command = named_command.portable(self.test_command, roots, workspace.shell.folder)
            made["data"] = Attempt(test_command=command)
        paths, notes, objections = await self._sort_changes(files)
        if objections or self.is_unusable:
            return made | {"error": "; ".join(objections[:5]) or None}
        if not (tree := paths and await files.worktree.staged(workspace.head, paths)):
            return made
        summary = summaries.usable(self.summary) or self.plan
        summary = without_secrets(
            summary or await summaries.of_diff(workspace.repository, workspace.head, tree)
        )
        commit = await workspace.commit(tree, summaries.message(summary))
        return made | {"commit": commit, "account": summary, "files": notes}

    async def _sort_changes(self, files: OpenFiles) -> tuple[list[str], FileNotes, list[str]]:
        """Sort the changed files into those to commit, those to leave out, and objections."""
        workspace, policy, worktree = files.workspace, files.policy, files.worktree
        before = files.state.before
        changed = await worktree.changes(before, runners.is_cache)
        artifacts = {p for p in changed if p not in policy.existing and policy.is_artifact(p)}
        paths = [path for path in changed if path not in artifacts]
        new = policy.new_folders([path for path in paths if path not in policy.existing])
        wanted = mentioned(f"{self.summary}\n{self.test_command}", new, {*policy.existing, *new})
        leaks = await Leaks.among(workspace, paths)
        found = {p: worktree.objection(p, policy.objection) or leaks.objection(p) for p in paths}
        objections = {path: why for path, why in found.items() if why}

        def is_incidental(path: str) -> bool:
            """Say whether a file that may not change can just be left out.

            That holds for what the user's commands wrote, and for a new scratch file that the
            summary does not name. Any other such file makes the whole attempt fail.
            """
            if path not in new:
                is_by_product = policy.is_product(path) or path in before
                return is_by_product and bool(policy.objection(path))
            is_in_old_folder = not new[path]
            judges = policy.is_always_protected(path) or (
                policy.is_protected(path) and is_in_old_folder
            )
            is_scratch = policy.objection(path) and not judges and path not in wanted
            return path in leaks.secrets or bool(is_scratch)

        allowed = [path for path in paths if path not in objections]
        incidental = list(filter(is_incidental, objections)) if allowed else []
        await worktree.restore(incidental, workspace.head)
        left_out = policy.outermost_new([*artifacts, *incidental])
        return (
            allowed,
            FileNotes(wanted=sorted(wanted), left_out=left_out),
            [why for path, why in objections.items() if path not in incidental],
        )
