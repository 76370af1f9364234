"""Ranked search over the catalog."""
