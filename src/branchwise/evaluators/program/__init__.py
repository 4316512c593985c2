"""`solve` for one Python program, whose tests run in the sandbox."""
