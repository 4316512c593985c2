"""Store a run in an append-only file, and rebuild the run from that file."""
