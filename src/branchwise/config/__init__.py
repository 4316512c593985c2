"""One schema for each job, and reading users' files."""
