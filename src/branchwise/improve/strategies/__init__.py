"""Strategies decide which experiments to make. Importing this registers the built-in ones."""

from branchwise.improve.strategies import linear, tree

__all__ = ["linear", "tree"]
