"""Budget and record the calls of a user's own SDK, by intercepting its HTTP requests."""
