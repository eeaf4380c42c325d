"""One module for each workload. Its `compare(bench)` measures and returns a `Report`."""
