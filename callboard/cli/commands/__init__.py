"""One command a file. Each is listed in `callboard.cli.COMMANDS`."""
