"""Coding agents: the built-in one, and programs of their own."""
