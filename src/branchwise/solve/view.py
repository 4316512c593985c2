"""A `solve` run in reports."""

from branchwise.solve.program.view import VIEW

__all__ = ["VIEW"]
