"""Merge the Python definitions in a reply into a file, by their qualified names."""
