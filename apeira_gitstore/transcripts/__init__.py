"""Importing and exporting transcripts. Each format has a module of its own."""
