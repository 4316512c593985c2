"""Start external agents and parse their output. Each supported program has one module."""
