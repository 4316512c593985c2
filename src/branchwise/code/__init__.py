"""Search over code: the problem, and the proposers that change a candidate."""
