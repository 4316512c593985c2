"""Run a durable tree search under a budget, using only the standard library.

Start with `drive.py`, the search loop. It asks a policy where to work (`steps.py`), has a problem
create the new nodes, and stores them in a run (`run.py`). Calls are paid for through a scope
(`scope.py`) and recorded in the journal, so that a resumed run does not repeat them.
"""
