goal: Make the functions in orders.py faster, without changing what they return.
metric: python3 bench.py
minimize: true
check: python3 -m unittest
edit: orders.py
budget_nodes: 8
search_strategy:
  type: adaptive
  params:
    code_debug_tries: 1
