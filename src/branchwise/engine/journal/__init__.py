"""The file that is a stored run: its lines, its records, and reading it back."""
