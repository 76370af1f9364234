"""Which store, and which project, a folder or a session belongs to."""
