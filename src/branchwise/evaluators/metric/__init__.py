"""From the user's commands to a score, and from scores to a verdict."""
