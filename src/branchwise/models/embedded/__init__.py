"""The model that needs no account: its weights, and its server."""
