"""Implement the Python interface: search any problem that is given as two callbacks.

Start with `search.py`, which connects a user's `propose` and `evaluate` to the engine.
"""
