"""Conversations from other programs, and for them. Each format has a module of its own."""
