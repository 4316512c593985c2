"""Check by running that a change behaves as the baseline does."""
