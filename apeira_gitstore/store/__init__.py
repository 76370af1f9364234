"""`GitStore`, and the operations on a whole store."""
