"""Runners: the functions that ask a model and run the tools that it calls."""
