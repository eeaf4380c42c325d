"""Real processes on real LMDB, killed under load. `make chaos` runs the campaign."""
