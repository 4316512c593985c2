"""Which experiments to make: the built-in strategies, and the bridge for users' own."""
