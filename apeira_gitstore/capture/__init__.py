"""Keeping coding agents' sessions as they happen, and resuming conversations in them."""
