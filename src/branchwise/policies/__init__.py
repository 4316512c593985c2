"""Where to work next. One file for each policy."""
