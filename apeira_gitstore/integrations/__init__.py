"""Stores for other frameworks. Each has a short public import path too."""
