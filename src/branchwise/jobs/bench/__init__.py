"""Compare ways to run `solve` on tasks with hidden tests, at equal budgets."""
