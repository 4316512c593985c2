"""Choose how reports show a `solve` run: as a program, a patch or a queue."""

from branchwise.engine.journal.records import Facts
from branchwise.jobs.solving.program_view import SolveView
from branchwise.runs.view import View


class _AnyKind(SolveView):
    def of(self, identity: Facts) -> View:
        if "queue" in identity:
            from branchwise.jobs.solving.queue.view import VIEW as QUEUE_VIEW

            return QUEUE_VIEW
        if not identity.get("check"):
            return self
        from branchwise.jobs.solving.patch_view import VIEW

        return VIEW


VIEW = _AnyKind()
