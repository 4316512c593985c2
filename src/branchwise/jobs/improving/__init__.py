"""Search for a branch that measurably improves a metric: the `improve` command."""
