"""Run a `SearchStrategy`, built in or the user's own, under the command or from Python."""
