"""Judge the patches of `solve --check`: by the user's tests, their own, and each other's."""
