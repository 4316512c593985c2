"""Score a commit by the user's check, in any language, for `solve --check`."""
