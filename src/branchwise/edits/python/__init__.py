"""Python, which can be merged by its definitions."""
