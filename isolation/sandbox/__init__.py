"""What confines a child process."""
