"""Describe a run as a `RunSpec`, and load one from flags, variables and YAML."""
