"""Score a candidate: by the project's tests, by a metric, or by a single program's tests."""
