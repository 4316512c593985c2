"""Work through many tasks under one budget: the command `solve --tasks`."""
