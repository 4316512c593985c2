"""A task and its tests in, a verified program out."""
