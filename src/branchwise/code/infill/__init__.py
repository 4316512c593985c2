"""Repairs line by line: a hole is cut where the fault may be, and a model fills it in again."""
