"""Blocking, durable access to objects, refs and working trees. Only this imports dulwich."""
