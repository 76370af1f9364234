"""Durable objects, refs and working trees. Only this package imports dulwich. It blocks."""
