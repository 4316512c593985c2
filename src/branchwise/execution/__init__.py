"""Running programs: under keepers, in the sandbox, and on a cluster."""
