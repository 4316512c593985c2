"""Run a candidate's tests inside the sandbox, and report the results to branchwise.

Any Python from 3.9 on imports this as a top-level package, so it uses only the standard library,
pytest and relative imports. For bare asserts it imports almost nothing: `json` and `traceback`
alone would double the cost of a check.
"""
