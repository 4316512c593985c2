"""Run generated programs with limited resources, and without the user's files or the network."""
