"""Give jobs what they need to work on a git repository."""
