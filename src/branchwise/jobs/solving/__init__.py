"""Search for a program or a patch that passes the user's tests: the `solve` command."""

DEFAULT_NODES = 16  # the budget of a run that is given none
SUCCESSES = ("solved", "self_tested")  # the statuses of a patch that has earned success
