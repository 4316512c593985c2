"""Run a project's commands in workspaces: on this machine or a cluster, confined or not."""
