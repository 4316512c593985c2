"""A `solve` run in reports."""

from branchwise.engine.journal.records import Facts
from branchwise.runs.view import View
from branchwise.solve.program.view import SolveView


class _EitherKind(SolveView):
    def of(self, identity: Facts) -> View:
        if not identity.get("check"):
            return self
        from branchwise.solve.patch.view import VIEW

        return VIEW


VIEW = _EitherKind()
