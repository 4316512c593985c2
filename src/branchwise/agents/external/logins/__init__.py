"""Give a confined agent a private copy of what it needs to call its API, and nothing else."""
