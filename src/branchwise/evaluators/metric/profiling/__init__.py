"""Take a profile, put it in order of cost, and find the source of its top functions."""
