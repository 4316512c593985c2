"""Take a run's result as a commit: on the user's branch, on a new one, or in a pull request."""
