"""What a job needs to work on a git repository."""
