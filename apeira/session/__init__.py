"""Branches: their rules, written once, and a flat log that can hold them."""
