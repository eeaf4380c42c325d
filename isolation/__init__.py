"""Where an agent works and what it can reach: worktrees and child processes."""
