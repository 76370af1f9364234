"""Adapters for other frameworks. Each also has a short public import path."""
