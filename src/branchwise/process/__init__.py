"""Start a process tree, limit it, and end all of it."""
