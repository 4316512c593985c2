"""Run coding agents in a worktree: the built-in agent, or an external program."""
