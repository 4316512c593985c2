"""Any problem, given as two callbacks."""
