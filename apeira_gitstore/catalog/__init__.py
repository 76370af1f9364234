"""One SQLite file, derived from the commits, that answers questions about a whole store."""
