"""A runtime in another process: the operations that cross over, and the client that calls them."""
