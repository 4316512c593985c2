"""Read the tests of a single Python program, and run them on a candidate in the sandbox."""
