"""Score a commit by the user's metric, and confirm a gain by measuring again, for `improve`."""
