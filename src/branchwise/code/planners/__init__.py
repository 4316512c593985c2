"""Choose which experiments `improve` makes. Each built-in strategy is one planner."""
