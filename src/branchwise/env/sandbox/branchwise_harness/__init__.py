"""The code that runs beside a candidate, inside the sandbox.

It is imported as a top-level package by any Python from 3.9 on, so it uses only the standard
library and relative imports. On the path of bare asserts it imports next to nothing: `json` and
`traceback` alone would double the cost of a check.
"""
