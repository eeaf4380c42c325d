"""The simulator's machinery. Its public names are in `callboard.testing`."""
