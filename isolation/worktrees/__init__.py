"""Private worktrees: making them, reading what was done in them, and handing it over."""
