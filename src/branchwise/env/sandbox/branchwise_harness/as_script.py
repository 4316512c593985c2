"""Run the program as a script, to trace it on one input/output case."""

from .session import PROGRAM, Session


def main() -> None:
    code = compile(Session().code, PROGRAM, "exec", dont_inherit=True)
    exec(code, {"__name__": "__main__", "__file__": PROGRAM})
