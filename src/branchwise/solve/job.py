"""`solve` looks for a program."""

from branchwise.solve.program.job import SCHEMA, resume, start

__all__ = ["SCHEMA", "resume", "start"]
