"""Present a run in the terminal or as an HTML page. Reports never change a run."""
