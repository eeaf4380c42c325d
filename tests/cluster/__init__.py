"""The cluster, on real NATS servers."""
