"""The tree, the budget, the journal and the one search loop. Standard library only."""
