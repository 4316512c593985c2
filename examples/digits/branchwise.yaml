goal: Make the scikit-learn classifier that build() returns in model.py more accurate on 8x8 digits.
metric: python3 evaluate.py
maximize: true
require: size_kb<=100
keep: model.pkl
edit: model.py
budget_nodes: 8
search_strategy:
  type: adaptive
  params:
    code_debug_tries: 1
