"""Checks of a store's whole history: for damage and tampering, and for credentials."""
