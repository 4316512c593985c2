goal: >-
  Change pack() in packing.py so that the sum of the 26 radii is as large as possible.
  The circles must stay inside the unit square and must not overlap.
metric: python3 check.py
maximize: true
edit: packing.py
timeout: 30s
confine: true
budget_nodes: 12
search_strategy:
  type: adaptive
  params:
    code_debug_tries: 1
