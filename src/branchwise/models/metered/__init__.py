"""Calls that a user's own SDK makes: budgeted and recorded on their way through HTTP."""
