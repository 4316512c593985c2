"""Filter a command's system calls, and have its supervisor answer those that a filter cannot."""
