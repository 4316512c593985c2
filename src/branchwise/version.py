"""State the version, for the package and for its build."""

__version__ = "0.3.0"
