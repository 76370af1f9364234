"""Branches over commits: reading, writing, the cache and the names of refs."""
