"""Runners: what turns a history into new output."""
