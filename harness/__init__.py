"""The built-in adapter: one turn, the model providers and the tools."""
