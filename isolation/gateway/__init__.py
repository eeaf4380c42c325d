"""The run gateway: how a child reaches git remotes and the network."""
