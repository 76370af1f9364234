"""Conversations stored as commits: reading, writing, the cache and ref names."""
