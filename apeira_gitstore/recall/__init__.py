"""Past conversations as tools for a model: an MCP server, and tools for Apeira's own agents."""
