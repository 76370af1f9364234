"""Checks of all that a history ever held: for damage and changes, and for credentials."""
