"""Compare the strategies of `solve` on tasks with hidden tests, at equal budgets."""
