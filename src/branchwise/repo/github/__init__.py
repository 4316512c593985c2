"""Read issues and open draft pull requests on GitHub, through the user's own `gh`."""

from branchwise.repo.github.addresses import is_issue_address
from branchwise.repo.github.drafts import existing_draft, open_draft
from branchwise.repo.github.issues import Issue, read_issue

__all__ = ["Issue", "existing_draft", "is_issue_address", "open_draft", "read_issue"]
