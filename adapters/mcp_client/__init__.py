"""The harness as a client of MCP servers. Only `settings` can be imported without the SDK."""
