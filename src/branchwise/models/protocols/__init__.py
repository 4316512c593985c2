"""What is said to a server, and what its answers mean."""
