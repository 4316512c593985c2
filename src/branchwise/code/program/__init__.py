"""Search for a single Python program, which is kept as text and not in git."""
