"""Outside agents and outside tools: Claude Code, ACP and MCP."""
