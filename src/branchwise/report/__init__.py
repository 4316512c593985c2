"""What a run did, for a terminal, a page or a script. Reports only read."""
