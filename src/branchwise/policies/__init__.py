"""Decide which node a search expands next. Each file holds one policy."""
