"""Choose how reports show a `solve` run: as a program or as a patch."""

from branchwise.engine.journal.records import Facts
from branchwise.jobs.solving.program_view import SolveView
from branchwise.runs.view import View


class _EitherKind(SolveView):
    def of(self, identity: Facts) -> View:
        if not identity.get("check"):
            return self
        from branchwise.jobs.solving.patch_view import VIEW

        return VIEW


VIEW = _EitherKind()
