"""Run operating-system processes under a supervisor that limits them and cleans up after them."""
